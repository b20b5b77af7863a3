from parafovea.jobs.images import get_render_groups

# A rule for each group, as Reference and the textures come out of one job.
for index, (first_rendering, renderings) in enumerate(get_render_groups(study).items()):
    job = pipeline.declare_job("render", first_rendering, "{shard}")

    rule:
        name:
            f"render_{index}" if index else "render"
        input:
            manifest=job.select_input("manifest"),
            sources=job.select_input("sources"),
            counterparts=job.select_input("counterparts"),
            checks=job.select_input("checks"),
            codec=job.select_input("codec"),
            reference=job.select_input("reference"),
            fit=job.select_input("fit"),
        output:
            [paths.get_shard_file(name, "{shard}") for name in renderings],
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


job = pipeline.declare_job("fixations", "{rendering}", "{shard}")


rule fixations:
    input:
        manifest=job.select_input("manifest"),
        sources=job.select_input("sources"),
        counterparts=job.select_input("counterparts"),
        checks=job.select_input("checks"),
        codec=job.select_input("codec"),
        reference=job.select_input("reference"),
        fit=job.select_input("fit"),
    output:
        paths.get_fixation_shard_file("{rendering}", "{shard}"),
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


job = pipeline.declare_job("match", "{rendering}")


rule match:
    input:
        manifest=job.select_input("manifest"),
        sources=job.select_input("sources"),
        reference=job.select_input("reference"),
        target=job.select_input("target"),
        vgg16=job.select_input("vgg16"),
    output:
        paths.get_match_file("{rendering}"),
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


job = pipeline.declare_job("quality", "{rendering}")


rule quality:
    input:
        manifest=job.select_input("manifest"),
        reference=job.select_input("reference"),
        images=job.select_input("images"),
        vgg16=job.select_input("vgg16"),
    output:
        paths.get_quality_file("{rendering}"),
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
