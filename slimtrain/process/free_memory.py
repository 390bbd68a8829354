"""The memory that this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups, by its controller: the files of the limit and of the use, and the
# line of `memory.stat` with the part of that use which is only a cache of files.
_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes() -> int:
    """Returns the free memory of the machine, or of the process's cgroups if that is less."""
    return min([psutil.virtual_memory().available, *_left_under_limits()])


def _left_under_limits() -> Iterator[int]:
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _NAMES else ():
            folder, (limit, use, cached) = _GROUPS / controller / group, _NAMES[controller]
            # A group may be out of a container's sight, or have "max" for its limit.
            with contextlib.suppress(OSError, ValueError):
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                yield left + int(stats.get(cached, 0))
