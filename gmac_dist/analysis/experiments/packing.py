"""Runs trials side by side, as many as fit without sharing a core or a GPU."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple, Protocol

from gmac_dist.analysis.experiments.time_left import TimeLeft
from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.distributed.backends import Backend
from gmac_dist.distributed.placement import Planner
from gmac_dist.machine import usable_cores
from gmac_dist.run.logs import METRICS_FILE

_SURVEY_EVERY = 2.0  # Seconds.


class PlannedTrial(NamedTuple):
    trial: Trial
    planner: Planner


@dataclass
class Lease:
    cores: list[int] = field(default_factory=list)  # To pin the trial to, if any.
    gpu: str | None = None


@dataclass
class Running:
    trial: Trial
    lease: Lease
    process: subprocess.Popen[bytes]
    logged_before: int
    _stepped: bool = False

    @property
    def has_stepped(self) -> bool:
        self._stepped = self._stepped or logged_lines(self.trial) > max(self.logged_before, 1)
        return self._stepped


class Space(Protocol):
    def lease(self, planner: Planner, running: Sequence[Running]) -> Lease | None:
        """Resources that the running trials leave free. There are always some if none runs."""


class MachineSpace:
    def __init__(self, gpus: int) -> None:
        allowed = (
            sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else range(usable_cores())
        )
        self._cores = list(allowed[: usable_cores()])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._gpus = visible.split(",")[:gpus] if visible else list(map(str, range(gpus)))

    def lease(self, planner: Planner, running: Sequence[Running]) -> Lease | None:
        learner, workers = planner.on_machine(len(self._cores), len(self._gpus))
        needed = min(
            len(self._cores), learner.threads + sum(allocation.threads for allocation in workers)
        )
        taken = {core for run in running for core in run.lease.cores or self._cores}
        cores = [core for core in self._cores if core not in taken][:needed]
        gpus = [gpu for gpu in self._gpus if all(gpu != run.lease.gpu for run in running)]
        on_gpu = any(allocation.device == "cuda" for allocation in (learner, *workers))
        if len(cores) < needed or (on_gpu and not gpus):
            return None
        return Lease(cores if needed < len(self._cores) else [], gpus[0] if on_gpu else None)


class ClusterSpace:
    """Room on a cluster. Ray keeps trials apart, once each has reserved its resources."""

    def __init__(self, cluster: Backend) -> None:
        self._cluster, self._survey_at = cluster, 0.0

    def lease(self, planner: Planner, running: Sequence[Running]) -> Lease | None:
        if not running:
            return Lease()
        if monotonic() < self._survey_at or not all(run.has_stepped for run in running):
            return None
        self._survey_at = monotonic() + _SURVEY_EVERY
        return Lease() if planner.fits(self._cluster.free_nodes()) else None


def space_of(backend: Backend) -> Space:
    if backend.is_cluster:
        return ClusterSpace(backend)
    return MachineSpace(int(backend.report()[0].total.gpus))


def run_packed(
    planned: Sequence[PlannedTrial], space: Space, check: Callable[[], None], *, alone: bool = False
) -> Generator[tuple[Trial, str | None], None, None]:
    """Each trial as it ends, with its error if it failed. Leaving early stops those that run."""
    waiting = deque(planned)
    running: list[Running] = []
    time_left = TimeLeft()
    try:
        while waiting or running:
            check()
            may_start = waiting and not (alone and running)
            if may_start and (lease := space.lease(waiting[0].planner, running)):
                running.append(_start(waiting.popleft().trial, lease))
                continue
            sleep(0.25)
            # Trials that run alone are timings, which stop by a clock of their own.
            trials = [run.trial for run in running], [each.trial for each in waiting]
            if not alone and (estimate := time_left.announcement(*trials)):
                print(estimate, flush=True)
            for run in [run for run in running if run.process.poll() is not None]:
                running.remove(run)
                error, ended = _error_of(run), len(planned) - len(waiting) - len(running)
                outcome = f"failed: {error.splitlines()[0]}" if error else "done"
                print(f"[{ended}/{len(planned)}] {run.trial.name}: {outcome}", flush=True)
                yield run.trial, error
    finally:
        for run in running:
            assert run.process.stdin is not None
            run.process.stdin.close()
        for run in running:
            run.process.wait()


def _start(trial: Trial, lease: Lease) -> Running:
    devices = {"CUDA_VISIBLE_DEVICES": lease.gpu} if lease.gpu else {}
    return Running(trial, lease, trial.start(lease.cores, devices), logged_lines(trial))


def _error_of(run: Running) -> str | None:
    run.process.communicate()
    trial, status = run.trial, run.process.returncode
    if status and not trial.error_file.exists():
        trial.error_file.write_text(
            f"Its process ended with status {status}. See {trial.log_file.name}."
        )
    return trial.error_file.read_text() if status else None


def logged_lines(trial: Trial) -> int:
    """The number of lines in the run's `metrics.csv`."""
    file = Path(trial.folder, METRICS_FILE)
    return file.read_bytes().count(b"\n") if file.exists() else 0
