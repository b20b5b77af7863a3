"""Lineage entries that tie an artifact to the pixels of the shards that its job read."""

from collections import defaultdict
from collections.abc import Mapping

from parafovea.io.files import hash_json
from parafovea.jobs import Artifact
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage
from parafovea.study.growth import list_growth_keys

PIXELS_PREFIX = "pixels of "


def list_pixels_keys(shard: Artifact) -> list[str]:
    """Return the lineage key of the initial rows, and then that of each growth's rows."""
    return [
        f"{PIXELS_PREFIX}{shard.job.stage} {hash_json(cache_key)[:12]}"
        for cache_key in list_growth_keys(shard.cache_key)
    ]


def sum_pixel_checksums(metadata_by_artifact: Mapping[Artifact, ArtifactMetadata]) -> Lineage:
    """Return the lineage entries of each rendering that has all its shards in the mapping.

    A sum does not depend on the number of shards.
    """
    checksums = defaultdict(list)
    shard_count = 0
    for artifact, metadata in metadata_by_artifact.items():
        if metadata.pixel_checksum is not None:
            values = [metadata.pixel_checksum, *metadata.added_pixel_checksums]
            for key, value in zip(list_pixels_keys(artifact), values, strict=True):
                checksums[key].append(value)
            shard_count = artifact.job.study.settings.shards
    return {
        key: f"{sum(values) % 2**64:016x}"
        for key, values in checksums.items()
        if len(values) == shard_count
    }
