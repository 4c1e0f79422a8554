"""How many cores, and how much cache and memory, this process may use, within the limits of its container."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SYSTEM_ROOT = Path("/")


def core_count() -> int:
    """Returns the number of cores that this process may run on, or fewer if a cgroup's quota pays for fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Rounding down, since threads that use up a quota are all paused for the rest of its period.
    return max(1, int(min(cores, cpu_quota(_SYSTEM_ROOT))))


def memory_bytes() -> int:
    """Returns the machine's memory, or a cgroup's limit if that is lower."""
    import psutil

    return int(min(psutil.virtual_memory().total, memory_quota(_SYSTEM_ROOT)))


@functools.cache
def data_cache_bytes(root: Path = _SYSTEM_ROOT) -> dict[int, int]:
    """Returns the size of the first core's data cache at each level that Linux lists."""
    sizes: dict[int, int] = {}
    for folder in root.glob("sys/devices/system/cpu/cpu0/cache/index*"):
        kibibytes = _text_of(folder / "size").strip().removesuffix("K")
        if kibibytes.isdigit() and int(kibibytes) and _text_of(folder / "type").strip() != "Instruction":
            sizes |= dict.fromkeys(_numbers_in(folder / "level"), int(kibibytes) << 10)
    return sizes


@functools.cache
def cpu_quota(root: Path) -> float:
    """Returns how many cores' worth of time the cgroups of this process allow, or infinity."""
    limits = [math.inf]
    for folder in _cgroup_folders(root, "cpu"):
        match _numbers_in(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(quota / period)
    return min(limits)


@functools.cache
def memory_quota(root: Path) -> float:
    """Returns how many bytes the cgroups of this process allow, or infinity."""
    limits = [math.inf]
    for folder in _cgroup_folders(root, "memory"):
        limits += _numbers_in(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limits)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of this process's cgroup and of those above it, for cgroups v2 and v1.

    In a container, the top folder may be the process's own cgroup, and the ones below it then do not exist.
    """
    for line in _text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        is_v2 = not controllers
        if is_v2 or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("" if is_v2 else controller)
            group = PurePosixPath(path.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _numbers_in(*paths: Path) -> list[int]:
    """Returns the numbers in those of the files that exist. `max` and `-1`, which mean no limit, are left out."""
    return [int(word) for path in paths for word in _text_of(path).split() if word.isdigit()]


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
