"""Hash many files, with a cache that is invalidated by each file's `stat` signature."""

import json
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from parafovea.io.files import hash_file, hash_json, write_text_atomically

log = logging.getLogger(__name__)
HASH_CACHE_DIRECTORY = Path(".snakemake/parafovea/hashes")
UNREADABLE_HASH = ""
THREAD_COUNT = 8
HASH_WARNING_THRESHOLD_BYTES = 2e9


def get_file_signature(path: Path) -> list[int]:
    """Return size, inode, mtime and ctime. Programs can reset mtime, but not inode or ctime."""
    try:
        status = path.stat()
    except OSError:
        return [0]
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _try_hash_file(path: Path) -> str:
    try:
        return hash_file(path)
    except OSError:
        return UNREADABLE_HASH


def hash_files(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Map each path in `names`, relative to `root`, to its SHA-256 or to UNREADABLE_HASH."""
    cache_path = HASH_CACHE_DIRECTORY / f"{hash_json(str(root.absolute()))[:16]}.json"
    entries = {}
    with suppress(OSError, ValueError):
        entries = json.loads(cache_path.read_bytes())
    signatures = {name: get_file_signature(root / name) for name in names}
    stale_names = [
        name for name, signature in signatures.items() if entries.get(name, [])[1:] != signature
    ]
    if (
        stale_bytes := sum(signatures[name][0] for name in stale_names)
    ) > HASH_WARNING_THRESHOLD_BYTES:
        log.warning("Hashing %.0f GB in %s. The hashes are cached.", stale_bytes / 1e9, root)

    def hash_partition(start: int) -> None:
        for name in stale_names[start::THREAD_COUNT]:
            if sha256 := _try_hash_file(root / name):
                entries[name] = [sha256, *signatures[name]]
            else:
                entries.pop(name, None)

    if stale_names:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            list(pool.map(hash_partition, range(THREAD_COUNT)))
        with suppress(OSError):  # a read-only directory, or a concurrent invocation
            write_text_atomically(cache_path, json.dumps(entries))
    return {name: entries.get(name, [UNREADABLE_HASH])[0] for name in signatures}
