"""The memory limit of this process and its children. Imports only the standard library."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def get_memory_limit_mb(proc_directory: Path = Path("/proc/self")) -> float:
    """Return the least of physical memory, SLURM's allocation and cgroup limits, in MiB."""
    physical_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**20
    return min([physical_mb, *_read_slurm_limits_mb(), *_read_cgroup_limits_mb(proc_directory)])


def _read_slurm_limits_mb() -> Iterator[int]:
    """Yield SLURM's limits, which some sites enforce without a cgroup. Zero means no limit."""

    def read_variable(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    return filter(
        None,
        [
            read_variable("MEM_PER_NODE"),
            read_variable("MEM_PER_CPU") * read_variable("CPUS_ON_NODE"),
        ],
    )


def _read_cgroup_limits_mb(proc_directory: Path) -> Iterator[float]:
    """Yield the limits of the cgroup and its ancestors: SLURM limits a job, not its tasks."""
    for mount_point, group, file_name in _find_memory_cgroups(proc_directory):
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((mount_point / directory / file_name).read_text()) / 2**20


def _find_memory_cgroups(proc_directory: Path) -> Iterator[tuple[Path, Path, str]]:
    """Yield the mount point, relative cgroup path and limit file name, for cgroups v1 and v2."""
    try:
        memberships, mounts = (
            (proc_directory / name).read_bytes() for name in ("cgroup", "mountinfo")
        )
    except OSError:  # not Linux
        return
    groups = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for controllers, path in re.findall(r"^\d+:([^:]*):(.*)", os.fsdecode(memberships), re.M)
        if not controllers or "memory" in controllers.split(",")
    }
    mount_pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) "
    for root, mount_point, filesystem_type in re.findall(mount_pattern, os.fsdecode(mounts), re.M):
        if filesystem_type in groups:
            # In a container, the process's own cgroup is the mount's root.
            is_below_root = groups[filesystem_type].is_relative_to(root)
            relative_path = groups[filesystem_type].relative_to(root) if is_below_root else Path()
            yield Path(mount_point), relative_path, LIMIT_FILES[filesystem_type]
