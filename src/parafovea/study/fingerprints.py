"""Content hashes of the files that the settings name. Cache keys contain these, never a path."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from parafovea.data.listing import ListingEntry, strip_extension
from parafovea.data.settings import LISTING_REVISION
from parafovea.io.files import hash_json
from parafovea.io.hash_cache import hash_files
from parafovea.io.stored_keys import from_stored_dict, stored_as, to_stored_dict
from parafovea.media.colour_headers import REINTERPRETED_TAG
from parafovea.media.formats import READING_REVISION
from parafovea.study.settings import Settings

IGNORED_NAMES = frozenset({"__pycache__", ".ipynb_checkpoints", ".DS_Store"})
type FileHashes = Mapping[str, str]  # SHA-256 by relative path


@dataclass(frozen=True)
class DatasetSummary:
    fingerprint: str
    classes: list[str]
    # By split. An estimate, because selection drops duplicates.
    image_counts: dict[str, int] = field(metadata=stored_as("images"))
    archive_bytes: int = 0  # nonzero if the images are extracted from a tar file
    file_hashes: FileHashes = field(default_factory=dict, metadata=stored_as("files"))
    listing_revision: int = LISTING_REVISION
    has_reinterpreted_files: bool = False
    found_counts: Mapping[str, int] = field(default_factory=dict)  # images on disk, by class
    estimated_counts: Mapping[str, int] = field(default_factory=dict)  # images used, by class
    notes: list[str] = field(default_factory=list)

    @property
    def reading_revision(self) -> int | str:
        if self.has_reinterpreted_files:
            return f"{READING_REVISION}{REINTERPRETED_TAG}"
        return READING_REVISION


@dataclass(frozen=True)
class InputFingerprints:
    dataset: DatasetSummary
    dataset_path: str | None
    by_path: dict[str, str] = field(metadata=stored_as("content"))  # by path or plug-in reference
    # Paths that do not exist now, and keep their fingerprints from the previous invocation.
    missing_paths: list[str] = field(default_factory=list, metadata=stored_as("absent"))
    # The files of each image directory, by the directory's fingerprint.
    file_indexes: dict[str, FileHashes] = field(
        default_factory=dict, metadata=stored_as("catalogues")
    )
    working_directory: str = field(default="", metadata=stored_as("directory"))
    aliases: dict[str, str] = field(default_factory=dict)  # current hash to format 2 hash

    def to_dict(self) -> dict[str, Any]:
        """Omit the per-file hashes, which are stored in separate files."""
        dataset = replace(self.dataset, file_hashes={})
        return to_stored_dict(replace(self, dataset=dataset, file_indexes={}))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> InputFingerprints:
        dataset = from_stored_dict(DatasetSummary, values["dataset"])
        return from_stored_dict(cls, {**values, "dataset": dataset})


def hash_labelled_images(entries: Iterable[ListingEntry], hashes: FileHashes) -> str:
    """Ignore file names and exact copies, since neither affects the splits."""
    images = {
        (entry.label, entry.split or "", hashes[entry.path], *filter(None, [entry.group]))
        for entry in entries
    }
    return hash_json(sorted(images))[:16]


def hash_ordered_images(hashes: FileHashes) -> str:
    """For Places365, which is split in the order of its file names."""
    return hash_json(list(hashes.values()))[:16]


def hash_named_images(hashes: FileHashes) -> str:
    """For a directory whose images are looked up by name, with any extension."""
    return hash_json(sorted({(strip_extension(name), sha256) for name, sha256 in hashes.items()}))[
        :16
    ]


def format_plugin_fingerprint(reference: str, source_hash: str) -> str:
    return f"{reference.rpartition(':')[2]} in source {source_hash}"


def list_directory_files(directory: Path, ignored_names: Set[str] = IGNORED_NAMES) -> list[str]:
    names = (file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
    return sorted(name.as_posix() for name in names if ignored_names.isdisjoint(name.parts))


def hash_path(path: Path, ignored_names: Set[str] = IGNORED_NAMES) -> str:
    """Hash a file, or the names and contents of all files in a directory."""
    if path.is_file():
        return hash_files(path.parent, [path.name])[path.name][:16]
    return hash_json(hash_files(path, list_directory_files(path, ignored_names)))[:16]


def list_settings_records(settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each settings record that can name files."""
    for name, system in settings.systems.items():
        yield f"systems.{name}", system.transform
    for name, backbone in settings.backbones.items():
        yield f"backbones.{name}", backbone
    for name, experiment in settings.experiments.items():
        yield f"experiments.{name}", experiment
    yield "decoder", settings.decoder
