"""Checks that run before anything on disk is modified. Each error names the possible remedies."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.jobs import Artifact, CachePolicy, Job
from parafovea.jobs.lineage import list_pixels_keys
from parafovea.jobs.sources import SelectionJob
from parafovea.planner import study_state
from parafovea.planner.artifact_store import ArtifactStore, StoredArtifact
from parafovea.planner.staleness import StalenessAnalysis, get_current_versions
from parafovea.schema import iterate_input_paths
from parafovea.study.artifact_metadata import (
    CORRUPTION_REMEDY,
    describe_corruption,
    get_metadata_path,
)
from parafovea.study.growth import TEST_SIZES
from parafovea.study.model import Study

REPLACE_OPTION = "--config replace=true"
MAX_LISTED_FILES = 10
# A message, or a setting's dotted key with its old and new value.
type Change = str | tuple[str, str, str]


def _list_differences(old: Any, new: Any, prefix: str = "") -> Iterator[Change]:
    if isinstance(old, Mapping | None) and isinstance(new, Mapping | None):
        old = old or {}
        new = new or {}
        for key in sorted(old.keys() | new.keys()):
            yield from _list_differences(old.get(key), new.get(key), f"{prefix}.{key}".lstrip("."))
    elif old != new:
        yield prefix, str(old), str(new)


def _describe_changed_files(study: Study, old_value: str, new_value: str) -> Iterator[str]:
    """Yield nothing unless both values are fingerprints of image directories."""
    new_hashes = study.fingerprints.file_indexes.get(new_value)
    if not new_hashes or not (old_hashes := study_state.read_file_index(study.paths, old_value)):
        return
    for name in sorted(old_hashes.keys() | new_hashes.keys()):
        if name not in old_hashes:
            yield f"{name} is new"
        elif name not in new_hashes:
            yield f"{name} is gone"
        elif old_hashes[name] != new_hashes[name]:
            yield f"{name} has changed"


def _list_changes(
    study: Study, analysis: StalenessAnalysis, artifact: Artifact
) -> Iterator[Change]:
    if not (metadata := analysis.store.get_metadata(artifact.path)):
        yield f"{get_metadata_path(artifact.path)} is missing, so that file's settings are unknown"
        return
    lineage = metadata.lineage
    for path in analysis.plugin_checker.list_changed_files(lineage):
        yield f"{path}, which a plug-in loaded, has changed"
    for shard in (shard for job in analysis.jobs if job.writes_images for shard in job.outputs):
        keys = lineage.keys() & list_pixels_keys(shard)
        if any(analysis.required_versions.get(key) not in (None, lineage[key]) for key in keys):
            yield f"{shard.path.parent} was rendered again, with other pixels than in training"
    # A cache key omits the names of the system and the backbone, which the message needs.
    prefixes = {key: f"{key}s.{getattr(artifact.job, key, '')}" for key in ("system", "backbone")}
    old, new = (  # a growth of the test set replaces nothing
        {prefixes.get(key, key): value for key, value in cache_key.items() if key != TEST_SIZES}
        for cache_key in (metadata.cache_key, artifact.cache_key)
    )
    if study.settings.precision != "auto" and "precision" in lineage:
        old["precision"] = lineage["precision"]
        new["precision"] = study.settings.precision
    yield from _list_differences(old, new)


def _format_change(study: Study, change: Change) -> Iterator[str]:
    if isinstance(change, str):
        yield change
        return
    setting, *values = change
    if files := list(_describe_changed_files(study, *values)):
        yield from (f"{setting}: {file}" for file in files[:MAX_LISTED_FILES])
        if len(files) > MAX_LISTED_FILES:
            yield f"{setting}: and {len(files) - MAX_LISTED_FILES} more files"
    else:
        old_value, new_value = ("its default" if value == "None" else value for value in values)
        yield f"{setting}: was {old_value}, is now {new_value}"


def check_protected_artifacts(study: Study, analysis: StalenessAnalysis) -> None:
    """Raise if the settings would replace a network, or the manifest of a study that has any."""
    protected_jobs = [job for job in analysis.jobs if job.cache_policy is CachePolicy.PROTECTED]
    if study.paths.has_networks() and analysis.store.get_metadata(study.paths.manifest_file):
        protected_jobs.append(SelectionJob.get_or_create(study))
    changes: dict[Change, None] = {}
    for job in filter(analysis.pending_jobs.__contains__, protected_jobs):
        if artifact := next((output for output in job.outputs if output.path.exists()), None):
            changes |= dict.fromkeys(_list_changes(study, analysis, artifact))
    if lines := [line for change in changes for line in _format_change(study, change)]:
        raise ParafoveaError(
            f"The networks in {study.paths.root} were trained with other settings:"
            f"{format_bullet_list(lines)}\n"
            f"Choose another name for this study, or pass {REPLACE_OPTION} "
            f"to archive them and train new ones. "
            f"The study last ran with {study.paths.config_file}."
        )


def check_artifact_integrity(
    store: ArtifactStore, artifacts: Iterable[StoredArtifact], hash_large_files: bool = False
) -> None:
    if corrupt_paths := store.list_corrupt_paths(artifacts, hash_large_files):
        lines = format_bullet_list(map(describe_corruption, corrupt_paths), max_count=20)
        raise ParafoveaError(
            f"Stored results failed the integrity check:{lines}\n{CORRUPTION_REMEDY}"
        )


def find_version_conflicts(
    analysis: StalenessAnalysis, jobs: Collection[Job]
) -> dict[Hashable, tuple[Job, int | str]]:
    """Map each version key in which `jobs` differ from retained outputs to a job and its value."""
    retained_versions = analysis.collect_retained_versions(excluded_jobs=jobs)
    return {
        key: (job, value)
        for job in jobs
        for key, value in get_current_versions(job).items()
        if retained_versions.get(key, {value}) != {value}
    }


def check_version_conflicts(
    study: Study, analysis: StalenessAnalysis, jobs: Collection[Job]
) -> None:
    lines = []
    for key, (job, _) in find_version_conflicts(analysis, jobs).items():
        component = f"stage {key[0]}" if isinstance(key, tuple) else key
        lines.append(f"{job}: the {component} now gives other results")
    if lines:
        raise ParafoveaError(
            f"{study.paths.root} contains results of another release of Parafovea. They stay "
            f"valid, but these jobs would mix new results with them:"
            f"{format_bullet_list(lines)}\nUndo the "
            "change that requires these jobs, or restore any deleted files. Or run them with the "
            f"release that created the study, or choose another name, or pass {REPLACE_OPTION} to "
            "archive the old results and rebuild them."
        )


def check_missing_artifacts(missing_artifacts: Mapping[Artifact, Job]) -> None:
    """`missing_artifacts` maps each missing file of a network to a job that reads it."""
    if missing_artifacts:
        lines = [f"{artifact.path}, for {job}" for artifact, job in missing_artifacts.items()]
        backbone = getattr(next(iter(missing_artifacts)).job, "backbone", "")
        raise ParafoveaError(
            f"These files were deleted, or were not among backbones.{backbone}.checkpoints when "
            f"their networks were trained:"
            f"{format_bullet_list(lines, max_count=20)}\nRestore them, or undo the "
            f"change that requires them. To retrain those networks, pass {REPLACE_OPTION}."
        )


def check_missing_inputs(study: Study, jobs: Iterable[Job]) -> None:
    """Raise if one of `jobs` opens a file or directory of the user's that no longer exists."""
    if not (missing_paths := study.fingerprints.missing_paths):
        return
    job_by_path: dict[str, Job] = {}
    for job in jobs:
        record_paths = (
            path for record in job.list_configs() for *_, path in iterate_input_paths(record)
        )
        job_by_path |= {
            path: job for path in (*record_paths, *job.list_user_paths()) if path in missing_paths
        }
    if job_by_path:
        lines = format_bullet_list(f"{path}, for {job}" for path, job in job_by_path.items())
        raise ParafoveaError(
            f"These paths were not found:{lines}\nRestore them, or update the paths in the study "
            "file. Nothing was changed."
        )
