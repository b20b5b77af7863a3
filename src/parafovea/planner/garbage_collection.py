"""Find and delete unused artifacts: archived ones, and those that the settings no longer list."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.jobs import Artifact, list_all_jobs
from parafovea.migrations import format1_metadata
from parafovea.planner import study_state
from parafovea.planner.artifact_store import (
    ArtifactStore,
    StoredArtifact,
    get_lookup_key,
    list_artifact_paths,
)
from parafovea.planner.planning import Planner
from parafovea.study.artifact_metadata import get_metadata_path
from parafovea.study.config_files import read_study_file
from parafovea.study.model import Study
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import resolve_settings
from parafovea.training.outputs import HISTORY_FILENAME, RESUME_FILENAME, STAGING_DIRECTORY_NAME

# The files that jobs write into directories whose contents have no metadata of their own.
UNTRACKED_OUTPUT = re.compile(
    rf"\d+\.(png|jpg)|epoch-\d+\.safetensors|{HISTORY_FILENAME}|{RESUME_FILENAME}|\..*\.partial"
)


def _list_requested_configs(study: Study) -> Iterator[dict[str, Any]]:
    """Yield the study's settings without command-line overrides, from every file that has them."""
    if study.invocation.file_settings:
        yield dict(study.invocation.file_settings)
    recorded_files = set(map(Path, study.invocation.study_files))
    local_files = {
        path for pattern in ("*.yaml", "*.yml", "*.json") for path in Path().glob(pattern)
    }
    for path in filter(Path.is_file, recorded_files | local_files):
        try:
            config = read_study_file(path)
            if resolve_settings(config).name == study.settings.name:
                yield config
        except ParafoveaError as error:
            if path in recorded_files and study.invocation.file_settings:
                message = f"Cannot determine which results {path} requires. {error}"
                raise ParafoveaError(message) from None


def _list_requested_artifacts(study: Study) -> list[Artifact]:
    results_directory = study.paths.root.absolute().parent
    with chdir(results_directory.parent):
        planners = [Planner(config, results_directory) for config in _list_requested_configs(study)]
    return [artifact for planner in planners for job in planner.jobs for artifact in job.outputs]


def _list_untracked_outputs(directory: Path) -> list[Path]:
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if UNTRACKED_OUTPUT.fullmatch(path.name)]


def find_unused_files(study_paths: StudyPaths) -> dict[Path, list[Path]]:
    """Return unused files, grouped by directory. Omit files that the user added or edited."""
    study = study_state.load_study(study_paths.root)
    stored_state = study_state.read_state(study_paths.state_file)
    store = ArtifactStore(study_paths, format1_metadata.build_missing_metadata(study, stored_state))
    used_paths = {artifact.path for job in list_all_jobs(study) for artifact in job.outputs}
    requested_artifacts = _list_requested_artifacts(study)
    # After a run with --config, an artifact that a study file requests may be under replaced/.
    requested_keys = set(map(get_lookup_key, requested_artifacts))
    for metadata in map(store.get_metadata, used_paths):
        if metadata and metadata.result_id:
            requested_keys.discard(get_lookup_key(metadata))

    unused_files: dict[Path, list[Path]] = defaultdict(list)
    stored_paths = {*list_artifact_paths(study_paths.root), *store.unwritten_metadata}
    for path in sorted(stored_paths - used_paths):
        if path.is_relative_to(study_paths.backup_directory) or not (
            metadata := store.get_metadata(path)
        ):
            continue
        is_requested = get_lookup_key(metadata) in requested_keys
        if not is_requested and StoredArtifact(path, metadata).is_intact():
            archives = (
                parent for parent in path.parents if parent.parent == study_paths.archive_directory
            )
            group = next(archives, path.parent)
            unused_files[group] += _list_untracked_outputs(path) if path.is_dir() else [path]

    required_paths = {path.absolute() for path in used_paths}
    required_paths |= {artifact.path for artifact in requested_artifacts}
    for directory in sorted(study_paths.root.glob(f"networks/*/*/*/{STAGING_DIRECTORY_NAME}")):
        history_path = directory.parent / HISTORY_FILENAME
        if history_path.absolute() not in required_paths or history_path.exists():
            unused_files[directory] += _list_untracked_outputs(directory)
    return {group: files for group, files in unused_files.items() if files}


def count_reclaimable_bytes(paths: list[Path]) -> int:
    """A file with another hard link, such as another study's, frees no space."""
    return sum(status.st_size for status in map(Path.lstat, paths) if status.st_nlink == 1)


def delete_files(paths: list[Path]) -> None:
    """Delete files with their metadata, and the directories that become empty."""
    for path in paths:
        path.unlink()
        get_metadata_path(path).unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first directory that is not empty
            for directory in path.parents:
                directory.rmdir()
                get_metadata_path(directory).unlink(missing_ok=True)
