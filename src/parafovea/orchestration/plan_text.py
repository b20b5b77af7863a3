"""The text of `parafovea plan`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from parafovea.io.tables import read_csv
from parafovea.jobs import CachePolicy, Job
from parafovea.orchestration.resources import uses_gpu
from parafovea.orchestration.runtime_estimator import RuntimeEstimator, format_duration
from parafovea.planner.disk_space import estimate_disk_usage
from parafovea.study.artifact_metadata import read_artifact_metadata
from parafovea.study.model import Study

MAX_CLASS_ROWS = 40


def _count_used_images(study: Study) -> Mapping[str, int] | None:
    """Return the image count of each class in the manifest, if that is current."""
    path = study.paths.manifest_file
    metadata = read_artifact_metadata(path) if path.exists() else None
    if metadata and metadata.result_id and metadata.cache_key == study.dataset_key:
        return Counter(row.get("class", "") for row in read_csv(path))
    return None


def _format_classes(study: Study) -> list[str]:
    dataset = study.fingerprints.dataset
    used_counts = _count_used_images(study)
    heading = "used" if used_counts else "used (about)"
    used_counts = used_counts or dataset.estimated_counts
    default_count = sum(dataset.image_counts.values()) // max(1, len(study.classes))
    # A long list shows the smallest classes, since they limit the others.
    by_size = sorted(study.classes, key=lambda label: dataset.found_counts.get(label, 0))
    labels = study.classes if len(by_size) <= MAX_CLASS_ROWS else by_size[:MAX_CLASS_ROWS]
    rows = [("class", "found" if dataset.found_counts else "", heading)]
    for label in labels:
        available = f"{dataset.found_counts.get(label, 0):,}" if dataset.found_counts else ""
        rows.append((label, available, f"{used_counts.get(label, default_count):,}"))
    width = max(len(row[0]) for row in rows)
    lines = [f"  {label:{width}}{available:>10}{used:>14}" for label, available, used in rows]
    if len(labels) < len(by_size):
        lines.append(f"  and {len(by_size) - len(labels):,} more classes, none of them smaller")
    return lines


def describe_study(estimator: RuntimeEstimator) -> str:
    """Return the study's directory, and its image counts per split and per class."""
    study = estimator.study
    images = ", ".join(
        f"{count:,} {split}" for split, count in study.fingerprints.dataset.image_counts.items()
    )
    heading = f"{study.paths.root}: {len(study.classes)} classes; about {images} images"
    return "\n".join([heading, *_format_classes(study), *study.fingerprints.dataset.notes])


def _format_runtime_estimate(estimator: RuntimeEstimator) -> str:
    machine = estimator.machine
    if not estimator.jobs:
        return "Nothing is left to do."
    if machine.is_cluster:
        return "The time is that of all jobs added up. The cluster's queue decides when they end."
    hardware = "1 core" if machine.core_count == 1 else f"{machine.core_count} cores"
    if machine.has_gpu and any(uses_gpu(job, estimator.study) for job in estimator.jobs):
        hardware += " and a GPU"
    duration = format_duration(estimator.estimate_remaining_seconds())
    text = f"With {hardware} this takes roughly {duration} on an ordinary machine"
    if any(job.cache_policy is CachePolicy.DOWNLOAD for job in estimator.jobs):
        text += ", and the time to download"
    return f"{text}."


def _format_job_table(estimator: RuntimeEstimator) -> list[str]:
    jobs_by_label = defaultdict[str, list[Job]](list)
    for job in estimator.jobs:
        is_protected = job.cache_policy is CachePolicy.PROTECTED
        jobs_by_label[" ".join(job.key[:2]) if is_protected else job.stage].append(job)
    jobs_by_label["total"] = list(estimator.jobs)
    width = max(map(len, jobs_by_label)) + 2
    lines = [f"{'':{width}}{'jobs':>6}{'disk (GB)':>12}{'time':>12}"]
    for label, jobs in jobs_by_label.items():
        gigabytes = sum(job.estimate_cost().disk_bytes for job in jobs) / 1e9
        seconds = sum(estimator.prior_seconds[job] for job in jobs)
        duration = format_duration(seconds) if seconds else ""
        lines.append(f"{label:{width}}{len(jobs):>6}{gigabytes:>12,.2f}{duration:>12}".rstrip())
    return lines


def format_plan(estimator: RuntimeEstimator, warnings: Sequence[str]) -> str:
    """Return the job counts, disk usage and runtime of the scheduled jobs, then `warnings`."""
    lines = [describe_study(estimator), "", *_format_job_table(estimator), ""]
    lines.append(_format_runtime_estimate(estimator))
    for directory, (required_bytes, free_bytes) in estimate_disk_usage(estimator.jobs).items():
        suffix = "" if required_bytes <= free_bytes else ", which is not enough"
        lines.append(
            f"{directory} needs {required_bytes / 1e9:,.1f} GB and has "
            f"{free_bytes / 1e9:,.1f} GB free{suffix}."
        )
    return "\n".join([*lines, *warnings]).rstrip()
