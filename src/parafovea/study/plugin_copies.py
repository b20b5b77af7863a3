"""Copy plug-ins and their files into the study's directory, so that it is self-contained."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from parafovea import plugins
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_json
from parafovea.plugins.discovery import normalize_path
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.fingerprints import list_directory_files
from parafovea.study.model import Study
from parafovea.study.plugin_files import (
    PluginFileChecker,
    hash_plugin_files,
    list_study_plugins,
    resolve_location,
    select_plugin_files,
)

log = logging.getLogger(__name__)
MAX_COPY_BYTES = 2 * 10**9  # of one file or directory


def get_copy_directory(study: Study, reference: str, lineage: Lineage) -> Path:
    """The name contains content hashes, so the code of archived results is not overwritten."""
    fingerprint = study.fingerprints.by_path[reference]
    name = Path(reference.rpartition(":")[0]).name.removesuffix(".py")
    files = select_plugin_files(lineage, fingerprint)
    suffix = f"-{hash_json(files)[:8]}" if files else ""
    return study.paths.root / "plugins" / f"{name}-{fingerprint.split()[-1]}{suffix}"


def _is_source_unchanged(study: Study, reference: str) -> bool:
    return plugins.hash_source(reference) == study.fingerprints.by_path[reference].split()[-1]


def _get_copy_root(directory: Path, files: Lineage) -> Path:
    """Nest the plug-in deeply enough for the files that it loads from parent directories."""
    depth = max((Path(location).parts.count("..") for location in files), default=0)
    return directory.joinpath(*repeat("plugin", depth))


def copy_plugin(study: Study, reference: str, lineage: Lineage) -> None:
    """Copy the plug-in's source, and its files that `lineage` records."""
    directory = get_copy_directory(study, reference, lineage)
    if directory.exists() or not _is_source_unchanged(study, reference):
        return
    root = plugins.find_root(reference)
    files = select_plugin_files(lineage, study.fingerprints.by_path[reference])
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "copy")
        copy_root = _get_copy_root(staging_directory, files)
        sources = map(normalize_path, plugins.list_source_files(reference))
        targets = {copy_root / path.relative_to(root, walk_up=True): path for path in sources}
        for location in files:
            anchor, _, relative_path = location.partition("/")
            base = copy_root if anchor else staging_directory / "external"
            targets[base / relative_path] = resolve_location(location, root)
        for target, source in targets.items():
            _copy_path(source, normalize_path(target))
        with suppress(OSError):  # another job has created the copy
            staging_directory.rename(directory)


def _copy_path(source: Path, target: Path) -> None:
    if not source.exists():
        return
    names = list_directory_files(source) if source.is_dir() else ["."]
    size = sum((source / name).stat().st_size for name in names)
    if size > MAX_COPY_BYTES:
        log.warning("%s is not copied into the study, as it has %.1f GB.", source, size / 1e9)
        return
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def copy_study_plugins(study: Study) -> None:
    for reference, _ in list_study_plugins(study):
        copy_plugin(study, reference, {})


@contextmanager
def use_recorded_plugin(
    study: Study, reference: str, params: Mapping[str, Any], lineage: Lineage
) -> Iterator[str]:
    """Yield a reference to the plug-in as `lineage` records it: the original, or else the copy."""
    if not plugins.is_plugin(reference):
        yield reference
        return
    fingerprint = study.fingerprints.by_path[reference]
    files = select_plugin_files(lineage, fingerprint)
    checker = PluginFileChecker(study)
    changed_paths = checker.list_changed_files(lineage)
    has_changed = changed_paths or checker.list_missing_files(lineage)
    if _is_source_unchanged(study, reference) and not (files and has_changed):
        yield reference
        return
    location, _, name = reference.rpartition(":")
    directory = get_copy_directory(study, reference, lineage).absolute()
    copy_root = _get_copy_root(directory, files)
    if location.endswith(".py"):
        reference = f"{copy_root / Path(location).name}:{name}"
    error = ParafoveaError(
        f"{location} or a file that it loads is missing or has changed, and {directory} has no "
        "usable copy. Restore the original and run the study once, which creates the copy."
    )
    if not copy_root.is_dir():
        raise error
    with chdir(copy_root):
        if plugins.hash_source(reference) != fingerprint.split()[-1]:
            raise error
        yield reference
        loaded_paths = plugins.list_loaded_files(reference, params)
        loaded = hash_plugin_files(fingerprint, reference, loaded_paths)
        # An absolute path bypasses the copy and reads the changed original.
        for path in map(normalize_path, loaded_paths):
            if any(map(path.is_relative_to, changed_paths)):
                raise error
    if any(lineage.get(key, value) != value for key, value in loaded.items()):
        raise error
