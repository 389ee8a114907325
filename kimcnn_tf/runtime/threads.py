"""Choose the number of threads that share a large input."""

from __future__ import annotations

import math
import os
from pathlib import Path

from kimcnn_tf.errors import KimCNNError

NUM_THREADS_VARIABLE = "KIMCNN_NUM_THREADS"
MAX_DEFAULT_THREADS = 8  # the threads share the GIL and the memory bus, so more are opt-in
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def num_threads() -> int:
    """Return the number in KIMCNN_NUM_THREADS, or else that of the cores that may be used."""
    value = os.environ.get(NUM_THREADS_VARIABLE, "").strip()
    if not value:
        return min(usable_cores(), MAX_DEFAULT_THREADS)
    if not value.isdecimal() or int(value) < 1:
        raise KimCNNError(
            f"{NUM_THREADS_VARIABLE} must be a whole number of at least 1; got {value!r}. "
            "Correct it, or unset it to use the cores that are available."
        )
    return int(value)


def usable_cores() -> int:
    """Return the number of cores that the process's affinity and its CPU quotas allow."""
    num_cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # macOS and Windows lack it
        num_cores = len(os.sched_getaffinity(0))
    if num_cores == 1:  # reading the quotas takes as long as ten documents do
        return 1
    return min([num_cores, *_cpu_quotas()])


def _cpu_quotas() -> list[int]:
    """Return the limits of the process's control groups, such as Docker's `--cpus`, in cores."""
    # Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 has a file for each.
    limits = [_read(folder / "cpu.max").split() for folder in _cgroup_folders()]
    version_1 = CGROUP_ROOT / "cpu"
    limits.append([_read(version_1 / "cpu.cfs_quota_us"), _read(version_1 / "cpu.cfs_period_us")])
    # Without a limit, the quota is "max" or -1.
    return [
        math.ceil(int(quota) / int(period))
        for quota, period in filter(None, limits)
        if quota.isdecimal()
    ]


def _cgroup_folders() -> list[Path]:
    """Return the folders of the process's version 2 control group and of the groups above it."""
    group = Path()
    for line in _read(OWN_CGROUPS).splitlines():
        if line.startswith("0::/"):
            group = Path(line.removeprefix("0::/"))
    return [CGROUP_ROOT / folder for folder in (group, *group.parents)]


def _read(path: Path) -> str:
    """Return a system file's text, which is empty if this system does not have or show it."""
    try:
        return path.read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""
