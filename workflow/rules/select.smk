job = pipeline.declare_job("unpack")


rule unpack:
    input:
        archive=job.select_input("archive"),
    output:
        directory(paths.source_directory),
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


job = pipeline.declare_job("select")


rule select:
    input:
        sources=job.select_input("sources"),
    output:
        paths.manifest_file,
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


job = pipeline.declare_job("counterparts", "{rendering}")


rule counterparts:
    input:
        manifest=job.select_input("manifest"),
    output:
        paths.get_counterparts_file("{rendering}"),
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
