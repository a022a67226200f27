"""Carries out the runs of `gmac scale` one at a time, and watches the cores meanwhile."""

from collections.abc import Generator, Sequence
from contextlib import closing
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

from gmac_dist.analysis.experiments.cpu_load import (
    CpuSample,
    other_work,
    own_work,
    sample_cpu,
    spare_cores,
)
from gmac_dist.analysis.experiments.packing import PlannedTrial, logged_lines, run_packed, space_of
from gmac_dist.analysis.experiments.scaling import Measurement
from gmac_dist.analysis.experiments.shares import planner_for
from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.config.settings import Values
from gmac_dist.distributed.backends import Backend
from gmac_dist.envs.task import Task
from gmac_dist.heartbeat import Check
from gmac_dist.run.folder import RunFolder

_SAMPLE_EVERY = 0.5  # Seconds.


class Order(NamedTuple):
    point: str
    values: Values
    steady_seconds: float = inf

    @property
    def to_score(self) -> bool:
        return self.values["target_score"] is not None

    @property
    def name(self) -> str:
        goal = f", to a score of {self.values['target_score']:g}" if self.to_score else ""
        return f"{self.point}, seed={self.values['seed']}{goal}"


def measure(
    orders: Sequence[Order], task: Task, backend: Backend, check: Check
) -> Generator[tuple[Order, Measurement], None, None]:
    with TemporaryDirectory() as scratch:
        trials = [
            Trial(order.name, f"{scratch}/{n}", order.values, steady_seconds=order.steady_seconds)
            for n, order in enumerate(orders)
        ]
        planned = [PlannedTrial(trial, planner_for(trial.values, task)) for trial in trials]
        samples: list[CpuSample] = []
        finished = 0

        def watch() -> None:
            check()
            due = not samples or monotonic() - samples[-1].at >= _SAMPLE_EVERY
            # On a cluster the work is done elsewhere, by processes that are not this one's.
            if due and not backend.is_cluster:
                samples.append(sample_cpu(max(0, logged_lines(trials[finished]) - 1)))

        with closing(run_packed(planned, space_of(backend), watch, alone=True)) as outcomes:
            for order, (trial, error) in zip(orders, outcomes, strict=True):
                yield order, _measurement(trial, error, samples)
                samples.clear()
                finished += 1


def _measurement(trial: Trial, error: str | None, samples: Sequence[CpuSample]) -> Measurement:
    seed, others = trial.values["seed"], other_work(samples, spare_cores())
    if error:
        return Measurement(seed, error=error, other_cores=others)
    summary = RunFolder(Path(trial.folder)).read_summary()
    cpu = own_work(samples, [worker["pid"] for worker in summary["worker_placement"]])
    return Measurement(seed, summary, cpu=cpu, other_cores=others)
