"""Atomic file writes, hashes and seed derivation."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

FORMAT_VERSION = 3  # of a study's directory and the files in it
_WRITE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


def is_storage_error(error: BaseException) -> bool:
    """Whether `error` reports a full disk or a lack of permission, which need no traceback."""
    return isinstance(error, OSError) and error.errno in {*_WRITE_ERRNOS, errno.EACCES}


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno and error.filename:
        return f"{error.filename2 or error.filename}: {os.strerror(error.errno)}."
    return str(error)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    temporary_path.unlink(missing_ok=True)
    # The descriptor distinguishes this file from that of a job that outlived a killed workflow.
    try:
        temporary_file = temporary_path.open("xb", buffering=0)
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        yield temporary_path
        os.fsync(temporary_file.fileno())  # network file systems report a full disk only here
        if not _is_same_file(temporary_file.fileno(), temporary_path):
            raise OSError(f"another process is writing {path}")
        temporary_path.replace(path)
    except Exception as error:
        if cause := _find_write_error(error, temporary_file):
            raise OSError(cause.errno, os.strerror(cause.errno or 0), str(path)) from error
        raise
    finally:
        if _is_same_file(temporary_file.fileno(), temporary_path):
            temporary_path.unlink()
        temporary_file.close()


def _find_write_error(error: Exception, file: BinaryIO) -> OSError | None:
    """Return the storage error behind a failure to write `file`, if there is one."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _WRITE_ERRNOS:
            return cause if cause.filename in (None, file.name) else None
        cause = cause.__context__
    try:  # torch and safetensors do not report the errno, so append to the file to get it
        file.seek(0, os.SEEK_END)
        file.write(bytes(1 << 16))
        file.write(b"\0")  # the first write may be partial
    except OSError as probe_error:
        return probe_error if is_storage_error(probe_error) else None
    return None


def _is_same_file(descriptor: int, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_canonical_json(value: Any) -> str:
    """Serialise `value` with sorted keys and no whitespace, so equal values give equal text."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def hash_json(*parts: Any) -> str:
    """Return the SHA-256 hex digest of the canonical JSON of `parts`."""
    return hashlib.sha256(to_canonical_json(parts).encode()).hexdigest()


def derive_seed(*parts: Any) -> int:
    """Return a 63-bit seed from the hash of `parts`. Different parts give independent seeds."""
    return int(hash_json(*parts)[:16], 16) >> 1
