# For experiments that occlude a source and then render it.
job = pipeline.declare_job("stimuli", "{experiment}", "{rendering}")


rule stimuli:
    input:
        manifest=job.select_input("manifest"),
        images=job.select_input("images"),
        sources=job.select_input("sources"),
        codec=job.select_input("codec"),
        fit=job.select_input("fit"),
    output:
        paths.get_stimuli_file("{experiment}", "{rendering}"),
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


for stage_name, is_resampled in (("evaluate", False), ("evaluate_resamples", True)):
    job = pipeline.declare_job(stage_name, "{experiment}", "{backbone}", "{system}")

    rule:
        name:
            stage_name
        input:
            manifest=job.select_input("manifest"),
            networks=job.select_input("networks"),
            resamples=job.select_input("resamples"),
            runs=job.select_input("runs"),
            images=job.select_input("images"),
            body=job.select_input("body"),
            features=job.select_input("features"),
            intact=job.select_input("intact"),
            stimuli=job.select_input("stimuli"),
        output:
            paths.get_predictions_file("{experiment}", "{backbone}", "{system}", is_resampled),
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
