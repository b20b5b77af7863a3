"""Convert the input fingerprints of format 1, which depended on file dates, to content hashes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from parafovea.data.listing import ListingEntry
from parafovea.data.split_names import SPLITS_BY_DIRECTORY_NAME
from parafovea.migrations import format2_listing
from parafovea.study.fingerprints import (
    DatasetSummary,
    FileHashes,
    InputFingerprints,
    format_plugin_fingerprint,
    hash_labelled_images,
    hash_named_images,
    hash_ordered_images,
)
from parafovea.study.paths import StudyPaths

BUILTIN_CODEC_HASH = "350e7e8d633933e1"


def convert_codec_hash(codec_hash: str) -> str:
    return "builtin" if codec_hash == BUILTIN_CODEC_HASH else codec_hash


def read_file_hashes(study_paths: StudyPaths, index_name: str, old_fingerprint: str) -> FileHashes:
    """Return {} if the file index is unreadable or belongs to another fingerprint."""
    with suppress(OSError, ValueError):
        index = json.loads((study_paths.root / f"provenance/files/{index_name}.json").read_bytes())
        if index["fingerprint"] == old_fingerprint:
            return {name: entry[2] for name, entry in index["files"].items()}
    return {}


def _list_entries(hashes: FileHashes) -> list[ListingEntry]:
    """Infer each file's class and split from its path."""
    path_parts = {name: normalize("NFC", name).split("/") for name in hashes}
    splits = {
        parts[0]: SPLITS_BY_DIRECTORY_NAME.get(parts[0].lower()) for parts in path_parts.values()
    }
    has_splits = all(splits.values()) and "train" in splits.values()
    entries = []
    for name, parts in path_parts.items():
        label = parts[1] if has_splits else parts[0]
        split = splits[parts[0]] if has_splits and len(splits) > 1 else None
        entries.append(ListingEntry(name, label, split))
    return entries


def convert_dataset_summary(state: Mapping[str, Any], study_paths: StudyPaths) -> DatasetSummary:
    dataset = state["settings"]["dataset"]
    old_fingerprint = state["facts"]["fingerprints"]["dataset.path"]
    summary = DatasetSummary(
        old_fingerprint,
        dataset["classes"] or [],
        state["facts"]["images"],
        listing_revision=format2_listing.LISTING_REVISION,
    )
    if old_fingerprint.startswith("tar of"):
        return replace(summary, archive_bytes=int(old_fingerprint.split()[2]))
    hashes = read_file_hashes(study_paths, "dataset", old_fingerprint)
    if old_fingerprint == "generated" or not hashes:
        return summary
    if dataset["source"] == "places365":
        return replace(summary, fingerprint=hash_ordered_images(hashes), file_hashes=hashes)
    entries = _list_entries(hashes)
    return replace(
        summary,
        fingerprint=hash_labelled_images(entries, hashes),
        classes=summary.classes or sorted({entry.label for entry in entries}),
        file_hashes=hashes,
    )


def convert_fingerprints(state: Mapping[str, Any], study_paths: StudyPaths) -> InputFingerprints:
    settings = state["settings"]
    old_fingerprints = state["facts"]["fingerprints"]
    fingerprints = {settings["codec"]: convert_codec_hash(old_fingerprints["codec"])}
    for section in ("systems", "backbones", "experiments"):
        for name, entry in settings[section].items():
            prefix = f"{section}.{name}"
            for key in ("transform", "model", "experiment"):
                if source_hash := old_fingerprints.get(f"{prefix}.{key}"):
                    fingerprints[entry[key]] = format_plugin_fingerprint(entry[key], source_hash)
            if directory_fingerprint := old_fingerprints.get(f"{prefix}.path"):
                hashes = read_file_hashes(study_paths, prefix, directory_fingerprint)
                fingerprints[entry["path"]] = hash_named_images(hashes)
            for system, weight_files in entry.get("weights", {}).items():
                weight_hashes = old_fingerprints[f"{prefix}.weights.{system}"]
                fingerprints |= zip(weight_files, weight_hashes, strict=True)
    if photo_directory := settings["decoder"]["photos"]:
        fingerprints[photo_directory] = photo_directory  # format 1 identified it by path
    dataset = convert_dataset_summary(state, study_paths)
    return InputFingerprints(dataset, settings["dataset"]["path"], fingerprints)
