"""HDF5 result files, with atomic writes, labelled axes and provenance attributes."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from parafovea import __version__
from parafovea.errors import ParafoveaError
from parafovea.io.files import FORMAT_VERSION, to_canonical_json, write_atomically


@contextmanager
def create_file(path: Path, settings: Any) -> Iterator[h5py.File]:
    """Yield a new file that records `settings` as JSON, and is moved to `path` on success."""
    # No locking: every file has one writer, and locks fail on network file systems.
    with (
        write_atomically(path) as temporary_path,
        h5py.File(temporary_path, "w", locking=False) as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["parafovea_version"] = __version__
        file.attrs["settings"] = to_canonical_json(settings)
        yield file


def add_dataset(
    file: h5py.File, name: str, axes: str, data: Any = None, **options: Any
) -> h5py.Dataset:
    """Create a dataset. `axes` has one space-separated label per dimension."""
    dataset = file.create_dataset(name, data=data, **options)
    for dimension, axis in zip(dataset.dims, axes.split(), strict=True):
        dimension.label = axis
    return dataset


def add_strings(file: h5py.File, name: str, axis: str, strings: Sequence[str]) -> None:
    add_dataset(file, name, axis, list(strings), dtype=h5py.string_dtype(), shape=(len(strings),))


def read_strings(dataset: h5py.Dataset) -> list[str]:
    return list(dataset.asstr()[:])


def _open_for_reading(path: Path) -> h5py.File:
    """Try each locking mode: HDF5 requires that of any handle that this process has open."""
    for locking in (False, None, True):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if "locking" not in str(error):
                raise
    return h5py.File(path, "r", locking="best-effort")


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Yield `path` read-only. Raise ParafoveaError if it is missing, corrupt or too new."""
    try:
        file = _open_for_reading(path)
    except OSError as error:
        if error.errno not in (None, errno.ENOENT):  # an I/O error, not a corrupt file
            raise ParafoveaError(f"Could not read {path}: {os.strerror(error.errno)}.") from error
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged ({error})"
        raise ParafoveaError(
            f"{path} {cause}. Restore it, or delete it and run the study to make it again."
        ) from error
    with file:
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise ParafoveaError(f"{path} has format {version}; upgrade Parafovea to read it.")
        yield file
