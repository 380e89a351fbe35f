"""The cores and the memory that this process may use.

On Linux, containers, Slurm and systemd set limits through control groups, which the system's own counts ignore.
Groups nest, and the limit of each one above the process holds too. Versions 1 and 2 may be mixed.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_HELD = re.compile(r"^(?:anon|shmem|total_rss|total_shmem) (\d+)$", re.MULTILINE)
"""What a group's processes hold. Its cache of files is left out, since that is given up on demand."""


def usable_cpus() -> int:
    """By the process's affinity and its groups' quotas."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *_cpu_quotas()])


def available_memory() -> int:
    """The bytes that can still be allocated."""
    import psutil

    free = int(psutil.virtual_memory().available)
    own = psutil.Process().memory_info().rss
    for group in _groups("memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdecimal():  # No limit is written "max".
            held = sum(map(int, _HELD.findall(_read(group / "memory.stat"))))
            free = min(free, int(limit) - max(held, own))
    return max(free, 0)


@cache
def _cpu_quotas() -> list[int]:
    quotas = []
    for group in _groups("cpu"):
        words = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = words.partition(" ")
        if quota.isdecimal():  # No quota is written "max", or -1.
            quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, as far up as is mounted."""
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # Version 2 lists none.
            continue
        group = PurePosixPath(name)
        for top, folder in _mounts(controller if controllers else ""):
            if group.is_relative_to(top):
                below = group.relative_to(top)
                yield from (folder / each for each in (below, *below.parents))


def _mounts(controller: str) -> Iterator[tuple[str, Path]]:
    """The group at the top of each mount, and its folder. They are of version 1 for a controller, or else of 2."""
    for line in _read(_PROCESS / "mountinfo").splitlines():
        place, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if (kind == "cgroup" and controller in options.split(",")) or (kind == "cgroup2" and not controller):
            top, folder = map(_unescaped, place.split(" ")[3:5])
            yield top, Path(folder)


def _unescaped(name: str) -> str:
    """The list of mounts writes a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), name)


def _read(path: Path) -> str:
    """Nothing, if there is no such file."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()).strip()
    return ""
