"""Measure the memory that this process may still allocate, also in a container."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class CgroupLayout(NamedTuple):
    """The names under which one version of cgroups reports memory."""

    controller: str  # in PROCESS_CGROUP_FILE, and as a subdirectory of CGROUP_ROOT
    limit_file: str
    usage_file: str
    cache_keys: tuple[str, ...]  # the page cache, in memory.stat


CGROUP_V1 = CgroupLayout(
    controller="memory",
    limit_file="memory.limit_in_bytes",
    usage_file="memory.usage_in_bytes",
    cache_keys=("total_active_file", "total_inactive_file"),
)
CGROUP_V2 = CgroupLayout(
    controller="",
    limit_file="memory.max",
    usage_file="memory.current",
    cache_keys=("active_file", "inactive_file"),
)


def measure_available_memory() -> int:
    """Return the available bytes: the minimum over the host and the cgroups."""
    available_bytes = int(psutil.virtual_memory().available)
    for layout in (CGROUP_V1, CGROUP_V2):
        for directory in _iter_cgroup_directories(layout):
            try:
                cgroup_bytes = _read_available_bytes(directory, layout)
            except (OSError, ValueError):  # no such cgroup, or its limit is "max"
                continue
            available_bytes = min(available_bytes, cgroup_bytes)
    return available_bytes


def _iter_cgroup_directories(layout: CgroupLayout) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of all its ancestors.

    A container may have its own cgroup mounted at the root, so some may not exist.
    """
    for line in _read_lines(PROCESS_CGROUP_FILE):
        _, controllers, path = line.split(":", 2)
        if layout.controller in controllers.split(","):
            cgroup = PurePosixPath(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / layout.controller / ancestor


def _read_available_bytes(directory: Path, layout: CgroupLayout) -> int:
    """Return a cgroup's limit minus its usage, without the reclaimable page cache."""
    limit_bytes = int((directory / layout.limit_file).read_text())
    used_bytes = int((directory / layout.usage_file).read_text())
    for line in _read_lines(directory / "memory.stat"):
        key, value = line.split()
        if key in layout.cache_keys:
            used_bytes -= int(value)
    return max(limit_bytes - max(used_bytes, 0), 0)


def _read_lines(path: Path) -> list[str]:
    """Return a file's lines; none if it cannot be read, as outside Linux."""
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
