"""Check a result file against the settings of the last invocation, for `parafovea.load`."""

from functools import cached_property
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.jobs import Artifact, Job, list_all_jobs
from parafovea.planner.artifact_store import StoredArtifact
from parafovea.study.artifact_metadata import (
    CORRUPTION_REMEDY,
    describe_corruption,
    read_artifact_metadata,
)
from parafovea.study.model import Study


class ResultChecker:
    def __init__(self, study: Study) -> None:
        self._study = study

    @cached_property
    def _artifacts_by_path(self) -> dict[Path, Artifact]:
        return {
            artifact.path: artifact
            for job in list_all_jobs(self._study)
            for artifact in job.outputs
        }

    def _has_other_result(self, job: Job, result_id: str) -> bool:
        """An input that was only deleted leaves its dependents valid."""
        for artifact in job.outputs:
            if artifact.path.exists() and (metadata := read_artifact_metadata(artifact.path)):
                return metadata.result_id != result_id or self._is_outdated(artifact)
        study_paths = self._study.paths
        relative_path = job.output.path.relative_to(study_paths.root)
        archived_paths = (
            archive / relative_path for archive in study_paths.archive_directory.glob("*")
        )
        # Only the archiving of this very result counts, not that of one which it replaced.
        archived_metadata = map(read_artifact_metadata, filter(Path.exists, archived_paths))
        return any(
            not metadata or metadata.result_id == result_id for metadata in archived_metadata
        )

    def _is_outdated(self, artifact: Artifact) -> bool:
        if not (metadata := read_artifact_metadata(artifact.path)):  # format 1 has none
            return False
        upstream_jobs = artifact.job.tracked_jobs
        return (
            not metadata.result_id
            or metadata.cache_key != artifact.cache_key
            or len(metadata.upstream_ids) != len(upstream_jobs)
            or any(map(self._has_other_result, upstream_jobs, metadata.upstream_ids, strict=True))
        )

    def check_file(self, path: Path) -> Path:
        """Return `path` if it exists, is current and is intact."""
        if not path.exists():
            raise ParafoveaError(f"{path} is missing. Run the study to build it.")
        if (artifact := self._artifacts_by_path.get(path)) and self._is_outdated(artifact):
            raise ParafoveaError(
                f"{path} was made with other settings or inputs than those in "
                f"{self._study.paths.config_file}. Run the study to completion, and load it again."
            )
        if (metadata := read_artifact_metadata(path)) and not StoredArtifact(
            path, metadata
        ).is_intact():
            raise ParafoveaError(f"{describe_corruption(path)}. {CORRUPTION_REMEDY}")
        return path
