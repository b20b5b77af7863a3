"""Check that the outputs of the pending jobs fit on their file systems."""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.jobs import CachePolicy, Job

ESTIMATE_TOLERANCE = 1.1


def estimate_disk_usage(jobs: Iterable[Job]) -> dict[Path, tuple[int, int]]:
    """Map one existing directory per file system to (bytes that `jobs` write, bytes free)."""
    directory_by_device: dict[int, Path] = {}
    bytes_by_output_directory: Counter[Path] = Counter()
    for job in jobs:
        is_download = job.cache_policy is CachePolicy.DOWNLOAD
        output_directory = job.output.path.parent if is_download else job.study.paths.root
        bytes_by_output_directory[output_directory.absolute()] += int(
            job.estimate_cost().disk_bytes
        )
    required_bytes: Counter[Path] = Counter()
    for output_directory, size in bytes_by_output_directory.items():
        directory = next(filter(Path.exists, [output_directory, *output_directory.parents]))
        required_bytes[directory_by_device.setdefault(directory.stat().st_dev, directory)] += size
    return {path: (size, shutil.disk_usage(path).free) for path, size in required_bytes.items()}


def check_disk_space(jobs: Iterable[Job]) -> None:
    """Raise ParafoveaError if the estimated outputs of `jobs` exceed the free space."""
    for directory, (required_bytes, free_bytes) in estimate_disk_usage(jobs).items():
        if required_bytes > ESTIMATE_TOLERANCE * free_bytes:
            raise ParafoveaError(
                f"This needs about {required_bytes / 1e9:,.1f} GB on the disk of {directory}, "
                f"which has {free_bytes / 1e9:,.1f} GB free. `parafovea plan` shows what takes "
                "the space, and `parafovea clean` what can be freed."
            )
