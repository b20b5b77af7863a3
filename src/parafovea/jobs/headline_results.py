"""The artifacts that hold a backbone's results at its headline checkpoint."""

from collections.abc import Sequence

from parafovea.jobs.base import Artifact
from parafovea.jobs.evaluation import EvaluationJob, ResampleEvaluationJob
from parafovea.study.model import Study


def list_headline_results(
    study: Study, experiment: str, backbone: str, systems: Sequence[str] = ()
) -> list[Artifact]:
    """Return the predictions, plus the histories if they select each network's checkpoint."""
    systems = systems or study.list_systems(backbone)
    job_classes = [EvaluationJob]
    if study.count_resamples(backbone):
        job_classes.append(ResampleEvaluationJob)
    jobs = [
        job_class.get_or_create(study, experiment, backbone, system)
        for job_class in job_classes
        for system in systems
    ]
    artifacts = [job.output for job in jobs]
    if study.get_headline_epoch(backbone) == "best":
        artifacts += [
            artifact
            for job in jobs
            for training_job in job.training_jobs
            for artifact in training_job.history_artifacts
        ]
    return artifacts
