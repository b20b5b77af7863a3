from parafovea.jobs.models import WeightsDownloadJob


job = pipeline.declare_job("check", "{backbone}")


rule check:
    output:
        paths.get_model_check_file("{backbone}"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    threads: job.count_threads
    resources:
        mem_mb=job.estimate_memory,
        runtime=job.estimate_runtime,
        **job.gpu_resources,
    shell:
        pipeline.shell_command


# A rule for each model, as its weights are in the cache that all studies share.
for index, (backbone,) in enumerate(WeightsDownloadJob.list_wildcards(study)):
    job = pipeline.declare_job("download_weights", backbone)

    rule:
        name:
            f"download_weights_{index}" if index else "download_weights"
        input:
            checks=job.select_input("checks"),
        output:
            WeightsDownloadJob.get_or_create(study, backbone).output.path,
        params:
            job=job.key_pattern,
        log:
            job.log_path,
        conda:
            pipeline.select_environment
        localrule: True
        shell:
            pipeline.shell_command


job = pipeline.declare_job("body", "{backbone}")


rule body:
    input:
        checks=job.select_input("checks"),
        weights=job.select_input("weights"),
    output:
        paths.get_extractor_file("{backbone}"),
        paths.get_extractor_file("{backbone}").with_suffix(".json"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    threads: job.count_threads
    resources:
        mem_mb=job.estimate_memory,
        runtime=job.estimate_runtime,
        **job.gpu_resources,
    shell:
        pipeline.shell_command


job = pipeline.declare_job("features", "{backbone}", "{system}")


rule features:
    input:
        body=job.select_input("body"),
        images=job.select_input("images"),
        fixations=job.select_input("fixations"),
    output:
        paths.get_features_file("{backbone}", "{system}"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    threads: job.count_threads
    resources:
        mem_mb=job.estimate_memory,
        runtime=job.estimate_runtime,
        **job.gpu_resources,
    shell:
        pipeline.shell_command
