"""Omit a stored study's default resamples if their inputs are gone, so that it can still redraw."""

from collections.abc import Iterator

from parafovea.errors import ParafoveaError
from parafovea.jobs import CachePolicy, Job, list_all_jobs
from parafovea.jobs.evaluation import ResampleEvaluationJob
from parafovea.jobs.training import ResampleJob
from parafovea.planner import preflight_checks
from parafovea.planner.artifact_store import ArtifactStore
from parafovea.planner.staleness import StalenessAnalysis
from parafovea.study.model import Study


def _is_resample(job: Job) -> bool:
    return isinstance(job, ResampleJob | ResampleEvaluationJob)


def _find_obstacle(study: Study, analysis: StalenessAnalysis, resample_jobs: list[Job]) -> str:
    """Return why `resample_jobs` cannot be run on the stored artifacts alone, or ""."""
    ordinary_targets = (
        job
        for job in analysis.jobs
        if job.is_target and job.cache_policy is not CachePolicy.DERIVED and not _is_resample(job)
    )
    ordinary_jobs = {
        job for job in analysis.list_required_jobs(ordinary_targets) if not _is_resample(job)
    }
    added_jobs = [
        job for job in analysis.list_required_jobs(resample_jobs) if job not in ordinary_jobs
    ]
    if inputs := sorted({job.display_name for job in added_jobs if not _is_resample(job)}):
        return f"these would have to be made again: {', '.join(inputs)}"
    if preflight_checks.find_version_conflicts(analysis, added_jobs):
        return "its networks are from a release that gave other results"
    try:
        preflight_checks.check_missing_inputs(study, added_jobs)
    except ParafoveaError:
        return "a file that the study names was not found"
    return ""


def iter_resample_obstacles(
    study: Study, store: ArtifactStore, backbones: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each of `backbones` that cannot gain its first resamples, with the reason."""
    jobs = list_all_jobs(study)
    analysis = None
    for backbone in backbones:
        resample_jobs = [job for job in jobs if _is_resample(job) and job.backbone == backbone]  # type: ignore[attr-defined]
        predictions = (job for job in resample_jobs if isinstance(job, ResampleEvaluationJob))
        if any(job.output.path.exists() for job in predictions):
            continue
        analysis = analysis or StalenessAnalysis(study, store, jobs)
        if obstacle := _find_obstacle(study, analysis, resample_jobs):
            yield backbone, obstacle
