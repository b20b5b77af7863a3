# All studies share these files.
from parafovea.jobs.sources import DezaDownloadJob, PlacesDownloadJob, Vgg16DownloadJob


job = pipeline.declare_job("download_vgg16")


rule download_vgg16:
    output:
        [artifact.path for artifact in Vgg16DownloadJob.get_or_create(study).outputs],
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("download_deza")


rule download_deza:
    output:
        [artifact.path for artifact in DezaDownloadJob.get_or_create(study).outputs],
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("download_places365")


rule download_places365:
    output:
        [artifact.path for artifact in PlacesDownloadJob.get_or_create(study).outputs],
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command
