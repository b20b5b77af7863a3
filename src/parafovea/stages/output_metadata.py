"""Write the metadata of a job's outputs, before and after it runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from parafovea import plugins
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.jobs import Artifact, Job
from parafovea.jobs.sources import read_row_counts
from parafovea.planner.artifact_store import copy_artifact
from parafovea.schema import Params
from parafovea.stages.precision import resolve_precision
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage
from parafovea.study.growth import TEST_SIZES
from parafovea.study.plugin_copies import copy_plugin
from parafovea.study.plugin_files import COMPLETE, SEPARATOR, hash_plugin_files, list_plugins


def hash_job_plugins(job: Job, list_files: Callable[[str, Params], set[Path]]) -> Lineage:
    """Return a lineage entry for each file that `list_files` gives for the job's plug-ins."""
    entries: Lineage = {}
    for reference, params in list_plugins(job.list_configs()):
        fingerprint = job.study.fingerprints.by_path[reference]
        entries |= hash_plugin_files(fingerprint, reference, list_files(reference, params))
        entries[f"{fingerprint}{SEPARATOR}{COMPLETE}"] = 1
    return entries


def record_plugin_files(job: Job, lineage: Lineage, initial_hashes: Lineage) -> Lineage:
    """Return `lineage` with the files that the job's plug-ins loaded, and copy those."""
    hashes = hash_job_plugins(job, plugins.list_loaded_files)
    for key, value in hashes.items():
        if lineage.get(key, value) != value or initial_hashes.get(key, value) != value:
            raise ParafoveaError(f"The plug-in {key}, which has changed since the study started.")
    for reference, _ in list_plugins(job.list_configs()):
        copy_plugin(job.study, reference, lineage | hashes)
    return lineage | hashes


def _build_initial_metadata(artifact: Artifact, lineage: Lineage) -> ArtifactMetadata:
    job = artifact.job
    return ArtifactMetadata(job.stage, artifact.cache_key, artifact.part, job.revision, lineage)


def write_initial_metadata(job: Job, lineage: Lineage) -> None:
    """Write metadata without an identity, which marks the outputs as unfinished."""
    for artifact in job.outputs:
        _build_initial_metadata(artifact, lineage).write_sidecar(artifact.path)


def write_final_metadata(job: Job, lineage: Lineage, input_identities: list[str]) -> None:
    """Hash the outputs, and write the metadata that marks them as finished."""
    lineage = lineage | job.compute_output_lineage()
    if job.uses_device:
        lineage["precision"] = str(resolve_precision(job.study))
    paths = [artifact.path for artifact in job.outputs]
    hashes = [hash_file(path) if path.is_file() else "" for path in paths]
    identity = job.compute_result_id(input_identities, hashes)
    for artifact, sha256 in zip(job.outputs, hashes, strict=True):
        metadata = replace(
            _build_initial_metadata(artifact, lineage),
            upstream_ids=input_identities,
            reuse_key=job.compute_reuse_key(),
            result_id=identity,
            size=artifact.path.stat().st_size if sha256 else 0,
            sha256=sha256,
        )
        if job.writes_images:
            # Imported here, since NumPy must load after the job has limited its threads.
            from parafovea.data.pixel_checksum import compute_pixel_checksums

            boundaries = read_row_counts(job.study)[:-1] if TEST_SIZES in artifact.cache_key else []
            initial, *added = compute_pixel_checksums(artifact.path, boundaries)
            metadata = replace(metadata, pixel_checksum=initial, added_pixel_checksums=added)
        metadata.write_sidecar(artifact.path)
        if job.keeps_backup:
            copy_artifact(
                artifact.path, job.study.paths.backup_directory / artifact.path.name, metadata
            )
