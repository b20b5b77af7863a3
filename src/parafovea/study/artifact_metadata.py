"""How an artifact was built and what it contains, in a hidden sidecar file beside the artifact."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, write_text_atomically
from parafovea.io.stored_keys import from_stored_dict, stored_as, to_stored_dict

METADATA_SUFFIX = ".receipt"
CORRUPTION_REMEDY = (
    "Restore the original, or delete the file or move it elsewhere. It is then restored or rebuilt "
    "when it is needed, except that a network is retrained only on request."
)
# The algorithm revisions, split, precision, pixels and plug-in files that an artifact depends on.
type Lineage = dict[str, int | str]


@dataclass(frozen=True)
class ArtifactMetadata:
    stage: str
    cache_key: Mapping[str, Any] = field(metadata=stored_as("recipe"))
    part: str  # distinguishes the artifacts of one cache key, such as a network's checkpoints
    revision: int  # of the stage
    lineage: Lineage = field(default_factory=dict)
    # The result ID of each upstream job that invalidates this artifact when it is rerun.
    upstream_ids: list[str] = field(default_factory=list, metadata=stored_as("made_from"))
    # Equal among the artifacts that a job can extend instead of starting from nothing.
    reuse_key: str = field(default="", metadata=stored_as("basis"))
    # Identifies all outputs of the job together. Empty until the job has succeeded.
    result_id: str = field(default="", metadata=stored_as("identity"))
    size: int = 0  # bytes
    sha256: str = ""  # empty for a directory
    pixel_checksum: int | None = None  # of a shard; unlike `sha256` it excludes the header
    # For each growth of the test set, that of the added rows, which `pixel_checksum` omits.
    added_pixel_checksums: list[int] = field(default_factory=list)

    def write_sidecar(self, artifact_path: Path) -> None:
        write_text_atomically(get_metadata_path(artifact_path), json.dumps(to_stored_dict(self)))


def get_metadata_path(artifact_path: Path) -> Path:
    return artifact_path.with_name(f".{artifact_path.name}{METADATA_SUFFIX}")


def get_artifact_path(metadata_path: Path) -> Path:
    return metadata_path.with_name(metadata_path.name[1:].removesuffix(METADATA_SUFFIX))


def read_artifact_metadata(artifact_path: Path) -> ArtifactMetadata | None:
    """Return None if the artifact has no sidecar file."""
    metadata_path = get_metadata_path(artifact_path)
    try:
        return from_stored_dict(ArtifactMetadata, json.loads(metadata_path.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError, TypeError, IndexError:
        raise ParafoveaError(
            f"{metadata_path}, the metadata of {artifact_path.name}, is damaged. Restore it, or "
            "delete both files to have them rebuilt."
        ) from None


def describe_corruption(artifact_path: Path) -> str:
    message = f"{artifact_path} was edited or truncated"
    if not (metadata := read_artifact_metadata(artifact_path)):
        return message
    return (
        f"{message}: checksum mismatch (expected SHA-256 {metadata.sha256[:12]}, "
        f"got {hash_file(artifact_path)[:12]})"
    )
