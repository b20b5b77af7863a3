"""Verify a job's inputs against their metadata, and merge their lineages."""

from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.jobs import Artifact, CachePolicy, Job
from parafovea.jobs.lineage import list_pixels_keys, sum_pixel_checksums
from parafovea.planner.artifact_store import HARD_LINKED_SUFFIXES
from parafovea.planner.input_hashing import fingerprint_input
from parafovea.schema import iterate_input_paths
from parafovea.study.artifact_metadata import (
    CORRUPTION_REMEDY,
    ArtifactMetadata,
    Lineage,
    describe_corruption,
    read_artifact_metadata,
)
from parafovea.study.plugin_files import drop_unused_plugins


def find_previous_output(job: Job) -> tuple[Path, ArtifactMetadata] | None:
    """Return the output that the planner selected for `job` to extend, if it is intact."""
    path = Path(job.study.invocation.base_artifact_paths.get(str(job), ""))
    metadata = read_artifact_metadata(path) if path.is_file() else None
    if (
        metadata
        and metadata.reuse_key == job.compute_reuse_key()
        and metadata.sha256 == hash_file(path)
    ):
        return path, metadata
    return None


def _read_verified_metadata(artifact: Artifact) -> ArtifactMetadata:
    path = artifact.path
    metadata = read_artifact_metadata(path) if path.exists() else None
    if not (
        metadata
        and metadata.result_id
        and (metadata.cache_key, metadata.part) == (artifact.cache_key, artifact.part)
    ):
        raise ParafoveaError(f"{path} is missing or outdated. Run the study again.")
    # The planner has hashed the binary files. Only text files are likely to be edited since.
    if metadata.sha256 and (
        path.stat().st_size != metadata.size
        or (path.suffix not in HARD_LINKED_SUFFIXES and hash_file(path) != metadata.sha256)
    ):
        raise ParafoveaError(f"{describe_corruption(path)}. {CORRUPTION_REMEDY}")
    return metadata


def read_identity(job: Job) -> str:
    """Return the identity of a finished job, from the first of its outputs that exists."""
    existing = (artifact for artifact in job.outputs if artifact.path.exists())
    return _read_verified_metadata(next(existing, job.output)).result_id


def _merge_lineages(job: Job, input_metadata: dict[Artifact, ArtifactMetadata]) -> Lineage:
    lineage = job.get_method_revisions() | sum_pixel_checksums(input_metadata)
    for shard in (artifact for artifact in input_metadata if artifact.job.writes_images):
        keys = lineage.keys() & list_pixels_keys(shard)
        if any(job.study.invocation.lineage.get(key) not in (None, lineage[key]) for key in keys):
            raise ParafoveaError(
                f"{shard.path.parent} was rendered again, and its pixel checksum differs from that "
                "of the study's stored results. Restore its files, or choose another name for the "
                "study, or run it again with --config replace=true to replace those results."
            )
    path_by_key: dict[str, Path] = {}
    for artifact, metadata in input_metadata.items():
        for key, value in drop_unused_plugins(metadata.lineage, job.output.cache_key).items():
            if lineage.setdefault(key, value) != value:
                raise ParafoveaError(
                    f"{artifact.path} and {path_by_key.get(key, 'this job')} differ in their {key} "
                    f"({value} and {lineage[key]}), and must not be mixed. Choose another name for "
                    "the study, or pass --forceall to archive its artifacts and rebuild them."
                )
            path_by_key.setdefault(key, artifact.path)
    return lineage


def check_user_files(job: Job) -> None:
    """Raise if a plug-in or weights file differs from the fingerprint that outputs will record."""
    for config in job.list_configs():
        for _, file_type, path in iterate_input_paths(config):
            if file_type == "images":  # each image is verified when it is read
                continue
            expected = job.study.fingerprints.by_path[path]
            actual = fingerprint_input(file_type, path)
            actual = actual and job.study.fingerprints.aliases.get(actual, actual)
            if actual and actual.split()[-1] != expected.split()[-1]:
                raise ParafoveaError(f"{path} has changed since the study was started.")


def verify_inputs(job: Job) -> tuple[Lineage, list[str]]:
    """Return the lineage that the outputs inherit, and the identities of the tracked jobs."""
    check_user_files(job)
    covered_jobs: list[Job] = []
    if previous_output := find_previous_output(job):
        covered_identities = previous_output[1].upstream_ids
        covered_jobs = [
            other for other in job.tracked_jobs if read_identity(other) in covered_identities
        ]
    input_metadata = {
        artifact: _read_verified_metadata(artifact)
        for artifact in job.iter_required_inputs(covered_jobs)
        if artifact.job.cache_policy is not CachePolicy.DOWNLOAD
    }
    identity_by_job = {
        artifact.job: metadata.result_id for artifact, metadata in input_metadata.items()
    }
    identities = [identity_by_job.get(other) or read_identity(other) for other in job.tracked_jobs]
    return _merge_lineages(job, input_metadata), identities
