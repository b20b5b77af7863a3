"""Lineage entries for the files that a plug-in loaded, which only a job that ran it can know.

A key is `{fingerprint} loaded {location}`. The location is relative to the plug-in's directory or
the working directory, so it stays valid after a move and in another study with the same plug-in.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from parafovea import plugins
from parafovea.io.files import to_canonical_json
from parafovea.plugins.discovery import normalize_path
from parafovea.schema import iterate_input_paths
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.fingerprints import hash_path, list_settings_records
from parafovea.study.model import CacheKey, Study

SEPARATOR = " loaded "
PLUGIN_ANCHOR = "{plugin}"
WORKING_ANCHOR = "{cwd}"
# Replaces the location in the entry that marks a full list of files, which formats 1 and 2 lack.
COMPLETE = "files"


def list_plugins(records: Iterable[Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the reference and the `params` of each plug-in in the settings `records`."""
    for record in records:
        for _, input_kind, path in iterate_input_paths(record):
            if input_kind == "code":
                yield path, record.params


def list_study_plugins(study: Study) -> Iterator[tuple[str, Mapping[str, Any]]]:
    return list_plugins(record for _, record in list_settings_records(study.settings))


def _hash_if_present(path: Path) -> str | None:
    return hash_path(path) if path.exists() else None


def _format_location(path: Path, root: Path) -> str:
    absolute = normalize_path(path)
    if not path.is_absolute():
        return f"{WORKING_ANCHOR}/{os.path.relpath(absolute)}"
    if absolute.is_relative_to(root) or absolute.is_relative_to(Path.cwd()):
        return f"{PLUGIN_ANCHOR}/{os.path.relpath(absolute, root)}"
    return str(absolute)


def resolve_location(location: str, root: Path) -> Path:
    anchor, _, relative_path = location.partition("/")
    base = {PLUGIN_ANCHOR: root, WORKING_ANCHOR: Path.cwd()}.get(anchor, Path("/"))
    return normalize_path(base / relative_path)


def hash_plugin_files(fingerprint: str, reference: str, paths: Iterable[Path]) -> Lineage:
    """Return lineage entries for those `paths` that the plug-in's `fingerprint` omits."""
    root = plugins.find_root(reference)
    source_paths = set(map(normalize_path, plugins.list_source_files(reference)))
    return {
        f"{fingerprint}{SEPARATOR}{_format_location(path, root)}": str(_hash_if_present(path))
        for path in sorted(paths)
        if normalize_path(path) not in source_paths
    }


def select_plugin_files(lineage: Lineage, fingerprint: str) -> Lineage:
    """Return the hash of each file of one plug-in, by location."""
    prefix = fingerprint + SEPARATOR
    files = {key.removeprefix(prefix): lineage[key] for key in lineage if key.startswith(prefix)}
    files.pop(COMPLETE, None)
    return files


def uses_plugin(cache_key: Mapping[str, Any], fingerprint: str) -> bool:
    return to_canonical_json(fingerprint) in to_canonical_json(cache_key)


def drop_unused_plugins(lineage: Lineage, cache_key: CacheKey) -> Lineage:
    """Drop plug-ins that are not in the cache key, such as those of another backbone's check."""
    return {
        key: value
        for key, value in lineage.items()
        if SEPARATOR not in key or uses_plugin(cache_key, key.partition(SEPARATOR)[0])
    }


class PluginFileChecker:
    """Compares the files in a lineage with those on disk."""

    def __init__(self, study: Study) -> None:
        self._roots = {
            study.fingerprints.by_path[reference]: plugins.find_root(reference)
            for reference in {reference for reference, _ in list_study_plugins(study)}
        }
        self._hashes: dict[str, tuple[Path, str | None]] = {}

    def _compare_hashes(self, lineage: Lineage) -> Iterator[tuple[Path, str | None, int | str]]:
        """Yield each file's path, its hash (None if it is missing) and its recorded hash."""
        if not self._roots:
            return
        for key, expected in lineage.items():
            fingerprint, _, location = key.partition(SEPARATOR)
            if fingerprint in self._roots and location != COMPLETE:
                if key not in self._hashes:
                    path = resolve_location(location, self._roots[fingerprint])
                    self._hashes[key] = path, _hash_if_present(path)
                yield *self._hashes[key], expected

    def list_changed_files(self, lineage: Lineage) -> list[Path]:
        comparisons = self._compare_hashes(lineage)
        return [path for path, actual, expected in comparisons if actual not in (None, expected)]

    def list_missing_files(self, lineage: Lineage) -> list[Path]:
        return [path for path, actual, _ in self._compare_hashes(lineage) if actual is None]

    def is_verified(self, lineage: Lineage, cache_key: Mapping[str, Any]) -> bool:
        """Return whether all plug-in files of an artifact are recorded, present and unchanged."""
        return all(
            actual == expected for _, actual, expected in self._compare_hashes(lineage)
        ) and all(
            f"{fingerprint}{SEPARATOR}{COMPLETE}" in lineage
            for fingerprint in self._roots
            if uses_plugin(cache_key, fingerprint)
        )
