"""Compute the fingerprints of a study's input files when it is invoked."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from parafovea import plugins
from parafovea.data.listing import iterate_image_paths
from parafovea.errors import ParafoveaError
from parafovea.io.hash_cache import hash_files
from parafovea.media.colour_headers import REINTERPRETED_TAG
from parafovea.migrations import format2_listing, format2_state
from parafovea.planner.dataset_summary import summarize_dataset
from parafovea.schema import PathType, iterate_input_paths
from parafovea.study.fingerprints import (
    FileHashes,
    InputFingerprints,
    format_plugin_fingerprint,
    hash_named_images,
    hash_path,
    list_settings_records,
)
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import Settings
from parafovea.transforms.codec.files import BUILTIN_DECODER, find_adain_files, get_safetensors_path


def fingerprint_input(
    input_kind: PathType,
    path: str,
    file_indexes: dict[str, FileHashes] | None = None,
    uses_format2_listing: bool = False,
) -> str | None:
    """Return the fingerprint of a plug-in, file or image directory, or None if it is missing.

    The file hashes of an image directory are added to `file_indexes`.
    """
    if input_kind == "code":
        source_hash = plugins.hash_source(path)
        return source_hash and format_plugin_fingerprint(path, source_hash)
    if not Path(path).exists():
        return None
    if input_kind == "file":
        return hash_path(Path(path))
    hashes = hash_files(Path(path), iterate_image_paths(Path(path)))
    if uses_format2_listing:
        hashes = format2_listing.restrict_hashes(hashes) or hashes
    fingerprint = hash_named_images(hashes)
    if format2_listing.find_reinterpreted_files(Path(path), hashes):
        fingerprint += REINTERPRETED_TAG
    if file_indexes is not None:
        file_indexes[fingerprint] = hashes
    return fingerprint


def _fingerprint_codec(codec: str) -> str | None:
    if codec in ("builtin", "deza"):
        return codec  # not a hash, because a release that ships other weights raises a revision
    if not Path(codec).exists():
        return None
    decoder_path = get_safetensors_path(codec)
    weight_files = [decoder_path] if decoder_path else find_adain_files(Path(codec))
    fingerprint = "+".join(map(hash_path, weight_files))
    return "builtin" if fingerprint == hash_path(BUILTIN_DECODER) else fingerprint


def _list_input_paths(settings: Settings) -> Iterator[tuple[str, PathType, str]]:
    """Yield the dotted key, the kind and the path of each input that a settings record names."""
    for prefix, record in list_settings_records(settings):
        for key, input_kind, path in iterate_input_paths(record):
            yield f"{prefix}.{key}", input_kind, path


@dataclass(frozen=True)
class PreviousInvocation:
    settings: Settings
    fingerprints: InputFingerprints

    def find_path(self, setting: str, path: str) -> str | None:
        """Return the value that `setting` had, if it was `path` or has moved with the study."""
        values = [value for key, _, value in _list_input_paths(self.settings) if key == setting]
        if setting == "dataset.path":
            values.append(self.fingerprints.dataset_path or "")
        elif setting == "codec":
            values.append(self.settings.codec)
        if path in values:
            return path
        if not Path(path).is_relative_to(Path.cwd()):
            return None
        # If the previous working directory is unknown, any directory matches.
        directory_pattern = glob.escape(self.fingerprints.working_directory) or "/**"
        pattern = f"{directory_pattern}/{glob.escape(str(Path(path).relative_to(Path.cwd())))}"
        return next((value for value in values if Path(value).full_match(pattern)), None)


def _distinguish_plugins(
    fingerprints: dict[str, str], settings: Settings, previous_fingerprints: dict[str, str]
) -> None:
    """Number plug-ins with equal source in different files, since they may load different files.

    Plug-ins that already shared a fingerprint keep it, because stored cache keys contain it.
    """
    previous_counts = Counter(previous_fingerprints.values())
    references = [path for _, kind, path in _list_input_paths(settings) if kind == "code"]
    files_by_fingerprint: dict[str, list[Path]] = defaultdict(list)
    for reference in dict.fromkeys(references):
        fingerprint = fingerprints[reference]
        source_files = plugins.list_source_files(reference)
        if previous_counts[fingerprint] > 1 or not source_files:
            continue
        entry_files = files_by_fingerprint[fingerprint]
        entry_file = source_files[0].resolve()
        if entry_file not in entry_files:
            entry_files.append(entry_file)
        if index := entry_files.index(entry_file):
            fingerprints[reference] = fingerprint.replace(" ", f"#{index + 1} ", 1)


def fingerprint_inputs(
    settings: Settings, previous: PreviousInvocation | None, study_paths: StudyPaths
) -> InputFingerprints:
    """Hash every input. A missing path keeps the fingerprint that its setting had in `previous`."""
    missing_paths: list[str] = []
    file_indexes: dict[str, FileHashes] = {}
    previous_dataset = previous.fingerprints.dataset if previous else None
    previous_fingerprints = previous.fingerprints.by_path if previous else {}
    aliases = dict(previous.fingerprints.aliases) if previous else {}

    def resolve_missing_path(setting: str, path: str) -> str:
        if not (previous_path := previous and previous.find_path(setting, path)):
            raise ParafoveaError(f"{setting}: {path} was not found.")
        if path not in missing_paths:
            missing_paths.append(path)
        return previous_path

    if dataset := summarize_dataset(settings, study_paths, previous_dataset):
        file_indexes[dataset.fingerprint] = dataset.file_hashes
    else:
        resolve_missing_path("dataset.path", str(settings.dataset.path))
        assert previous_dataset
        classes = list(settings.dataset.classes or previous_dataset.classes)
        dataset = replace(previous_dataset, classes=classes)

    codec_fingerprint = _fingerprint_codec(settings.codec)
    if not codec_fingerprint:
        codec_fingerprint = previous_fingerprints[resolve_missing_path("codec", settings.codec)]
    fingerprints = {settings.codec: codec_fingerprint}

    uses_format2_listing = dataset.listing_revision == format2_listing.LISTING_REVISION
    for setting, input_kind, path in _list_input_paths(settings):
        if path in fingerprints and path not in missing_paths:
            continue
        if fingerprint := fingerprint_input(input_kind, path, file_indexes, uses_format2_listing):
            if input_kind == "file":
                aliases |= format2_state.find_alias(Path(path), fingerprint, previous_fingerprints)
            fingerprints[path] = aliases.get(fingerprint, fingerprint)
        else:
            fingerprints[path] = previous_fingerprints[resolve_missing_path(setting, path)]
    _distinguish_plugins(fingerprints, settings, previous_fingerprints)
    return InputFingerprints(
        dataset,
        settings.dataset.path,
        fingerprints,
        missing_paths,
        file_indexes,
        str(Path.cwd()),
        aliases,
    )
