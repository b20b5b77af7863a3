"""Add the artifact metadata that formats 1 and 2 did not record."""

from contextlib import suppress
from dataclasses import replace

from parafovea import plugins
from parafovea.jobs import Artifact, Job
from parafovea.jobs.lineage import PIXELS_PREFIX, sum_pixel_checksums
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage, read_artifact_metadata
from parafovea.study.plugin_copies import copy_plugin
from parafovea.study.plugin_files import (
    COMPLETE,
    SEPARATOR,
    drop_unused_plugins,
    hash_plugin_files,
    list_plugins,
)


def _compute_pixel_checksum(shard: Artifact) -> int | None:
    with suppress(ImportError):  # with --use-conda, the Snakefile's Python has no h5py
        from parafovea.data.pixel_checksum import compute_pixel_checksums

        return compute_pixel_checksums(shard.path)[0]
    return None


def _hash_referenced_files(job: Job, lineage: Lineage) -> Lineage:
    """Assume that the files which a plug-in names are still those that it loaded."""
    entries: Lineage = {}
    for reference, params in list_plugins(job.list_configs()):
        fingerprint = job.study.fingerprints.by_path[reference]
        if f"{fingerprint}{SEPARATOR}{COMPLETE}" not in lineage:
            paths = plugins.find_referenced_files(reference, params)
            entries |= hash_plugin_files(fingerprint, reference, paths)
            copy_plugin(job.study, reference, entries | lineage)
    return entries


def _inherit_lineage(input_metadata: dict[Artifact, ArtifactMetadata]) -> Lineage:
    lineage = sum_pixel_checksums(input_metadata)
    for metadata in input_metadata.values():
        lineage |= {
            key: value
            for key, value in metadata.lineage.items()
            if key.startswith(PIXELS_PREFIX) or SEPARATOR in key
        }
    return lineage


def upgrade_metadata(jobs: list[Job]) -> None:
    """Record pixel checksums and plug-in files for completed `jobs`, given in dependency order."""
    upgraded: dict[Artifact, ArtifactMetadata] = {}
    modified_artifacts: list[Artifact] = []
    for job in jobs:
        inputs = filter(upgraded.__contains__, job.iter_required_inputs())
        inherited = _inherit_lineage({artifact: upgraded[artifact] for artifact in inputs})
        for artifact in job.outputs:
            if not artifact.path.exists() or not (
                original := read_artifact_metadata(artifact.path)
            ):
                continue
            if original.cache_key != artifact.cache_key:  # its replacement is not restored yet
                continue
            lineage = inherited | _hash_referenced_files(job, original.lineage) | original.lineage
            metadata = replace(original, lineage=drop_unused_plugins(lineage, artifact.cache_key))
            if job.writes_images and metadata.pixel_checksum is None:
                metadata = replace(metadata, pixel_checksum=_compute_pixel_checksum(artifact))
            upgraded[artifact] = metadata
            if metadata != original:
                modified_artifacts.append(artifact)
    # Shards are written last, so that an interrupted upgrade is repeated.
    for artifact in reversed(modified_artifacts):
        upgraded[artifact].write_sidecar(artifact.path)
