"""Content hashes of the user's files that a stimulus depends on.

The files that settings name are part of the cache key. Those that a plug-in loads are known only
after it has run, so the manifest's `plugin_files` column holds them, as JSON of the form
{reference: {path: hash}}.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from parafovea import plugins
from parafovea.errors import ParafoveaError
from parafovea.io.files import to_canonical_json
from parafovea.schema import PathType, iterate_input_paths
from parafovea.stimuli.specs import StimulusSpec
from parafovea.transforms.kinds import PluginTransform, Transform

Fingerprinter = Callable[[PathType, str], str | None]
FileLister = Callable[[str, Mapping[str, Any]], set[Path]]


class DependencyTracker:
    """`fingerprint_file` returns the content hash of a path or plug-in, or None if it is absent."""

    def __init__(self, fingerprint_file: Fingerprinter) -> None:
        self._fingerprint_file = cache(fingerprint_file)

    def hash_named_files(self, transforms: Iterable[Transform]) -> dict[str, str]:
        """Return the hash of each plug-in and file that `transforms` name, by path."""
        hashes = {}
        for transform in transforms:
            for _, file_type, path in iterate_input_paths(transform):
                content_hash = self._fingerprint_file(file_type, path)
                if not content_hash:
                    raise ParafoveaError(f"{path} was not found.")
                hashes[path] = content_hash
        return hashes

    def hash_plugin_files(self, spec: StimulusSpec, list_files: FileLister) -> str:
        """Return the cell for the files that `list_files(reference, params)` gives."""
        hashes: dict[str, dict[str, str | None]] = {}
        for transform in _list_plugin_transforms(spec):
            reference = transform.transform
            paths = list_files(reference, transform.params) - set(
                plugins.list_source_files(reference)
            )
            for path in map(str, paths):
                hashes.setdefault(reference, {})[path] = self._fingerprint_file("file", path)
        return to_canonical_json(hashes)

    def is_unchanged(self, spec: StimulusSpec, cell: str) -> bool:
        """Return whether the plug-ins of `spec` would load the files that `cell` records."""
        references = {transform.transform for transform in _list_plugin_transforms(spec)}
        return all(
            reference in references and self._fingerprint_file("file", path) == content_hash
            for reference, hashes in json.loads(cell).items()
            for path, content_hash in hashes.items()
        )


def merge_plugin_files(cell: str, target_cell: str) -> str:
    """Add the files of a target, whose plug-in may have run in an earlier command."""
    hashes = json.loads(cell)
    for reference, target_hashes in json.loads(target_cell).items():
        hashes[reference] = hashes.get(reference, {}) | target_hashes
    return to_canonical_json(hashes)


def _list_plugin_transforms(spec: StimulusSpec) -> Iterator[PluginTransform]:
    if isinstance(spec.transform, PluginTransform):
        yield spec.transform
    if spec.target:
        yield from _list_plugin_transforms(spec.target)
