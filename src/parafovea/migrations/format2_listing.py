"""How formats 1 and 2 listed and decoded images, so that their studies stay current."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from parafovea.data import listing
from parafovea.io.files import hash_json, write_text_atomically
from parafovea.io.hash_cache import HASH_CACHE_DIRECTORY
from parafovea.media.colour_headers import is_reinterpreted
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import Settings
from parafovea.study.stored_manifest import list_manifest_files

LISTING_REVISION = 2
UNLISTED_EXTENSIONS = (".hif", ".j2k", ".pbm")


def restrict_options(options: listing.ListingOptions) -> listing.ListingOptions:
    extensions = listing.EXTENSIONS.difference(UNLISTED_EXTENSIONS)
    return replace(options, extensions=extensions, missing_labels=(), infers_splits=False)


def restrict_hashes(hashes: Mapping[str, str]) -> dict[str, str]:
    return {
        name: sha256
        for name, sha256 in hashes.items()
        if not name.lower().endswith(UNLISTED_EXTENSIONS)
    }


@dataclass(frozen=True)
class StoredManifest:
    path: Path
    fingerprint: str | None  # None where format 1 did not record it
    classes: Sequence[str] | None = None

    def matches_dataset(self, fingerprint: str, classes: Sequence[str]) -> bool:
        return self.fingerprint in (None, fingerprint) and self.classes in (None, classes)


def find_manifest(
    settings: Settings, study_paths: StudyPaths, previous_fingerprint: str | None
) -> StoredManifest | None:
    """Return the study's manifest, or its backup, if it was selected with `settings`."""
    for file in list_manifest_files(study_paths):
        if not (metadata := file.metadata):
            return StoredManifest(file.path, previous_fingerprint)
        manifest_key = metadata.cache_key
        dataset = manifest_key["dataset"]
        if (
            (manifest_key["seed"], manifest_key["image_size"])
            == (settings.seed, settings.image_size)
            and dataset.get("duplicates", "near") == settings.dataset.duplicates
            and file.was_drawn_with(dataset["per_class"], settings.dataset.initial.fixed_sizes)
        ):
            return StoredManifest(file.path, dataset["images"], dataset["classes"])
    return None


def find_reinterpreted_files(root: Path, hashes: Mapping[str, str]) -> set[str]:
    """Return the SHA-256 of each reinterpreted file. The cache avoids opening each file."""
    cache_path = HASH_CACHE_DIRECTORY / f"{hash_json(str(root.absolute()))[:16]}-colour.json"
    directory_hash = hash_json(list(hashes.values()))
    with suppress(OSError, ValueError, KeyError):
        return set(json.loads(cache_path.read_bytes())[directory_hash])
    matches = {sha256 for name, sha256 in hashes.items() if is_reinterpreted(root / name)}
    with suppress(OSError):  # the working directory may be read-only
        write_text_atomically(cache_path, json.dumps({directory_hash: sorted(matches)}))
    return matches
