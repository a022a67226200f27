"""Who uses this machine's cores during a run: the run itself, or other work."""

import os
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple

import psutil

from gmac_dist.analysis.experiments.cost_model import CpuUse
from gmac_dist.machine import usable_cores

# Guests are already part of the user time. Stolen time counts, as other machines' work.
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice")


class CpuSample(NamedTuple):
    at: float
    busy: float  # CPU seconds so far, of all the cores that this process may run on.
    ours: dict[int, float]  # CPU seconds so far, of this process and of each below it.
    progress: int  # Any number that is zero during warm-up, and grows while the run trains.


def sample_cpu(progress: int) -> CpuSample:
    this, ours = psutil.Process(), {}
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            # With its finished children, which may have come and gone between two samples.
            ours[process.pid] = sum(process.cpu_times()[:4])
    times = (core._asdict() for core in _allowed_cores())
    busy = sum(value for core in times for name, value in core.items() if name not in _NOT_BUSY)
    return CpuSample(monotonic(), busy, ours, progress)


def spare_cores() -> int:
    """The cores beyond a container's quota or a job's share, which others may use for free."""
    return max(0, len(_allowed_cores()) - usable_cores())


def other_work(samples: Sequence[CpuSample], spare: int = 0) -> float | None:
    """The mean number of cores that other processes used, beyond the `spare` ones."""
    used = seconds = 0.0
    for before, after in pairwise(samples):
        # A process that has ended takes its last seconds with it, and they would look foreign.
        if before.ours.keys() <= after.ours.keys():
            ours = sum(after.ours.values()) - sum(before.ours.values())
            used += after.busy - before.busy - ours
            seconds += after.at - before.at
    return max(0.0, used / seconds - spare) if seconds else None


def own_work(samples: Sequence[CpuSample], workers: Collection[int]) -> CpuUse | None:
    """None if the processes in `workers` were not seen training for long enough."""
    training = [
        after
        for before, after in pairwise(samples)
        if after.progress > before.progress and after.ours.keys() >= set(workers)
    ]
    if len(training) < 2:
        return None
    first, last = training[0], training[-1]
    cores = {
        pid: (seconds - first.ours.get(pid, 0)) / (last.at - first.at)
        for pid, seconds in last.ours.items()
    }
    of_workers = sum(cores[pid] for pid in workers)
    return CpuUse(of_workers, sum(cores.values()) - of_workers)


def _allowed_cores() -> list[Any]:
    cores = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(cores))
    # Some containers number their cores anew.
    return [cores[n] for n in allowed] if max(allowed) < len(cores) else cores
