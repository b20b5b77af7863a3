import re

from parafovea.jobs.training import HeadResampleJob
from parafovea.jobs.training import ResampleJob
from parafovea.jobs.training import TrainingJob

# A rule for each backbone, as each has its own checkpoints, and for each stage that trains it.
for stage in (TrainingJob, ResampleJob, HeadResampleJob):
    keys = list(stage.list_wildcards(study))
    for index, (backbone, backbone_config) in enumerate(study.trained_backbones.items()):
        systems = dict.fromkeys(system for name, system, _ in keys if name == backbone)
        if not systems:
            continue
        is_grouped = stage is HeadResampleJob
        runs = range(study.count_resamples(backbone)) if is_grouped else ["{run}"]
        job = pipeline.declare_job(stage.stage, backbone, "{system}", str(runs[0]))

        rule:
            name:
                f"{stage.stage}_{index}" if index else stage.stage
            wildcard_constraints:
                system="|".join(map(re.escape, systems)),
            input:
                manifest=job.select_input("manifest"),
                checks=job.select_input("checks"),
                body=job.select_input("body"),
                features=job.select_input("features"),
                images=job.select_input("images"),
                fixations=job.select_input("fixations"),
            output:
                [
                    paths.get_checkpoint_file(backbone, "{system}", run, epoch, stage.is_resampled)
                    for run in runs
                    for epoch in backbone_config.saved_epochs
                ],
                [
                    paths.get_history_file(backbone, "{system}", run, stage.is_resampled)
                    for run in runs
                ],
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
