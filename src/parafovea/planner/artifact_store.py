"""All artifacts under results/: look them up by cache key, and move them without loss."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, hash_json, write_atomically
from parafovea.io.hash_cache import hash_files
from parafovea.jobs import Artifact
from parafovea.study.artifact_metadata import (
    METADATA_SUFFIX,
    ArtifactMetadata,
    get_artifact_path,
    get_metadata_path,
    read_artifact_metadata,
)
from parafovea.study.paths import StudyPaths

# A larger file is checked only by size until a job is about to read it, to keep planning fast.
ALWAYS_HASHED_BYTES = 32 * 2**20
# Users edit other file types in place, which would modify every hard link.
HARD_LINKED_SUFFIXES = (".h5", ".safetensors")


@dataclass(frozen=True)
class StoredArtifact:
    path: Path
    metadata: ArtifactMetadata
    is_own: bool = True  # in this study's directory

    def is_intact(self) -> bool:
        """Compare the size, and the checksum of a file up to `ALWAYS_HASHED_BYTES`."""
        if not self.metadata.sha256:
            return True
        size = self.path.stat().st_size
        if size != self.metadata.size:
            return False
        return size > ALWAYS_HASHED_BYTES or hash_file(self.path) == self.metadata.sha256


def get_lookup_key(artifact: Artifact | ArtifactMetadata) -> str:
    """Return a digest that is equal for a declared artifact and the metadata of its copies."""
    stage = artifact.job.stage if isinstance(artifact, Artifact) else artifact.stage
    return hash_json(stage, artifact.cache_key, artifact.part)


def list_artifact_paths(root: Path) -> list[Path]:
    """Return the existing paths under `root` that have metadata, or `root` if it has metadata."""
    if get_metadata_path(root).exists():
        paths = [root]
    else:
        paths = sorted(map(get_artifact_path, root.rglob(f".*{METADATA_SUFFIX}")))
    return [path for path in paths if path.exists()]


class ArtifactStore:
    def __init__(
        self, study_paths: StudyPaths, unwritten_metadata: Mapping[Path, ArtifactMetadata]
    ) -> None:
        """`unwritten_metadata` is that of a format 1 study, which has no sidecar files yet."""
        self.unwritten_metadata = unwritten_metadata
        self._study_paths = study_paths
        self._metadata_cache: dict[Path, ArtifactMetadata | None] = dict(unwritten_metadata)
        self._indexes: dict[str, dict[str, list[StoredArtifact]]] = {}

    def get_metadata(self, path: Path) -> ArtifactMetadata | None:
        """Return None unless both `path` and its metadata exist."""
        if path not in self._metadata_cache:
            self._metadata_cache[path] = read_artifact_metadata(path) if path.exists() else None
        return self._metadata_cache[path]

    def clear_metadata_cache(self) -> None:
        """Call this after sidecar files have been rewritten."""
        self._metadata_cache.clear()

    def list_completed_artifacts(self, top_level_name: str) -> Iterator[StoredArtifact]:
        """Yield the artifacts under that name in all studies: this study's first, newest first."""
        for path, unwritten in self.unwritten_metadata.items():
            yield StoredArtifact(path, unwritten)
        own_root = self._study_paths.root
        other_roots = [root for root in sorted(own_root.parent.glob("*")) if root != own_root]
        for root in (own_root, *other_roots):
            archives = sorted(StudyPaths(root).archive_directory.glob("*"), reverse=True)
            for directory in (root, *archives, StudyPaths(root).backup_directory):
                for path in list_artifact_paths(directory / top_level_name):
                    with suppress(ParafoveaError, OSError):  # unreadable metadata is a cache miss
                        metadata = self.get_metadata(path)
                        if metadata and metadata.result_id:
                            yield StoredArtifact(path, metadata, is_own=root == own_root)

    def _get_index(self, artifact: Artifact) -> dict[str, list[StoredArtifact]]:
        """Index the artifacts of one top-level directory by lookup key and by reuse key."""
        top_level_name = artifact.path.parts[len(self._study_paths.root.parts)]
        if top_level_name not in self._indexes:
            index = defaultdict(list)
            for stored in self.list_completed_artifacts(top_level_name):
                index[get_lookup_key(stored.metadata)].append(stored)
                index[stored.metadata.reuse_key].append(stored)
            self._indexes[top_level_name] = index
        return self._indexes[top_level_name]

    def find_copies(self, artifact: Artifact) -> list[StoredArtifact]:
        """Return the files with the artifact's cache key: this study's first, newest first."""
        index = self._get_index(artifact)
        return index.get(get_lookup_key(artifact), []) if index else []

    def find_by_reuse_key(self, artifact: Artifact, reuse_key: str) -> list[StoredArtifact]:
        return self._get_index(artifact).get(reuse_key, [])

    def list_corrupt_paths(
        self, artifacts: Iterable[StoredArtifact], hash_large_files: bool = False
    ) -> list[Path]:
        results_directory = self._study_paths.root.parent
        corrupt_paths = []
        artifacts_to_hash = {}
        for stored in artifacts:
            if not stored.metadata.sha256:
                continue
            if stored.path.stat().st_size != stored.metadata.size:
                corrupt_paths.append(stored.path)
            elif hash_large_files or stored.metadata.size <= ALWAYS_HASHED_BYTES:
                relative_parts = stored.path.parts[len(results_directory.parts) :]
                artifacts_to_hash[os.path.join(*relative_parts)] = stored  # noqa: PTH118
        hashes = hash_files(results_directory, artifacts_to_hash)
        for name, stored in artifacts_to_hash.items():
            if hashes[name] != stored.metadata.sha256:
                corrupt_paths.append(stored.path)
        return corrupt_paths

    def archive_artifact(self, path: Path, invocation_id: str) -> Path:
        """Move `path` under replaced/, and return its new path."""
        relative_path = path.relative_to(self._study_paths.root)
        target = self._study_paths.archive_directory / invocation_id / relative_path
        _move_artifact(path, target, self.get_metadata(path))
        return target

    def restore_artifact(self, stored: StoredArtifact, target: Path) -> None:
        if stored.path.is_relative_to(self._study_paths.archive_directory):
            _move_artifact(stored.path, target, stored.metadata)
        else:
            copy_artifact(stored.path, target, stored.metadata)


def _move_artifact(source: Path, target: Path, metadata: ArtifactMetadata | None) -> None:
    """The order of the steps keeps the file beside its metadata if the process is killed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if metadata:
        metadata.write_sidecar(target)
    shutil.move(source, target)
    get_metadata_path(source).unlink(missing_ok=True)


def copy_artifact(source: Path, target: Path, metadata: ArtifactMetadata) -> None:
    """Copy an artifact with its metadata, as a hard link where that is safe and possible."""
    target.unlink(missing_ok=True)
    metadata.write_sidecar(target)
    if source.suffix in HARD_LINKED_SUFFIXES:
        with suppress(OSError):  # another file system, or one without hard links
            target.hardlink_to(source)
            return
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
