# Not part of `all`.
job = pipeline.declare_job("decoder")


rule decoder:
    input:
        vgg16=job.select_input("vgg16"),
    output:
        paths.decoder_file,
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
