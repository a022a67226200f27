"""What this process may use, and how to use it well."""

import ctypes
import math
import os
import platform
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The tightest of the CPU affinity, the cgroup quotas and the Slurm allocation."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count() or 1
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or cores
    return max(1, math.floor(min(cores, int(slurm), *_cpu_quotas(cgroups))))


def _cpu_quotas(root: Path) -> Iterator[float]:
    """The quota of this process's cgroup and of each above it, in either cgroup version."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    for group in {Path(), *groups, *(parent for own in groups for parent in own.parents)}:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            if files[0].exists():
                quota, period = " ".join(file.read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Faulting them in again costs a quarter of a CPU update."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def peak_memory_mb() -> float:
    """The largest resident size that this process has had."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def process_began() -> float:
    """When this process started, by `time.monotonic`."""
    if sys.platform != "linux":
        return time.monotonic() - (time.time() - psutil.Process().create_time())
    # The boot time that psutil adds is in whole seconds, so take it off again.
    since_boot = psutil.Process().create_time() - psutil.boot_time()
    return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":", 1)[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
