"""The number of CPUs that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def count_cpus() -> int:
    """Respect the CPU affinity, which `taskset`, Slurm and cpusets restrict, and every enclosing cgroup's quota."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = map(_read_cpu_quota, _list_cgroup_directories())
    return max(1, int(min([affinity_count, *quotas])))


def _list_cgroup_directories() -> Iterator[Path]:
    """Yield this process's CPU cgroups and their ancestors. A container may mount only the root."""
    if not CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        is_version_2 = not controllers
        if is_version_2 or "cpu" in controllers.split(","):
            mount_point = CGROUP_ROOT if is_version_2 else CGROUP_ROOT / "cpu"
            group = Path(name.lstrip("/"))
            yield from (mount_point / path for path in (group, *group.parents))


def _read_cpu_quota(directory: Path) -> float:
    """Return the quota in CPUs. For no quota, version 2 of cgroups stores "max" and version 1 stores -1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf
