"""The learner: runs a job's update rule, and drives the workers by its schedule."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from statistics import fmean
from time import monotonic
from typing import Any

import numpy as np
import torch

from gmac_dist.errors import TrainingError
from gmac_dist.machine import cpu_name, peak_memory_mb, usable_cores
from gmac_dist.training import gpu
from gmac_dist.training.job import Job
from gmac_dist.training.messages import Chunk, Episode, Snapshot, Staleness, Weights
from gmac_dist.training.pool import Pool
from gmac_dist.training.schedules import build_schedule
from gmac_dist.training.seams import Batch, Metrics
from gmac_dist.training.tally import Tally


@dataclass
class Progress:
    """What one call of `Learner.advance` brought."""

    tally: Tally = field(default_factory=Tally)
    episodes: list[Episode] = field(default_factory=list)
    updates: list[Metrics] = field(default_factory=list)
    staleness: list[Staleness] = field(default_factory=list)
    diagnostics: Metrics = field(default_factory=dict)
    restarted_slots: int = 0
    first_step_at: float | None = None
    stopped_by: str | None = None
    notices: list[str] = field(default_factory=list)
    workers: list[dict[str, Any]] = field(default_factory=list)
    peak_memory_mb: dict[str, float] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)  # The learner's.


class Learner:
    def __init__(
        self, job: Job, device: str, snapshot: Snapshot, open_pool: Callable[[int], Pool]
    ) -> None:
        """`open_pool` starts the workers, given the first generation of slot keys they may use."""
        self._settings = job.settings
        self._tally = Tally(**deepcopy(snapshot.state))
        self._pool = open_pool(self._tally.generation)
        self._rule = job.update_rule(device, self._pool)
        if device == "cuda":  # The workers are still building their environments.
            self._rule.rehearse()
        self._rule.restore(snapshot)
        self._schedule = build_schedule(self._pool, job.settings)
        self._weights = self._current_weights()
        self._last_update_at: float | None = None
        self._first_step_at: float | None = None
        self._memory_mb = {"worker": 0.0, "worker_gpu": 0.0}
        self._hardware = {
            "cpu": cpu_name(),
            "cores": usable_cores(),
            "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
            "precision": str(self._rule.precision).removeprefix("torch."),
        }

    def advance(self, now: float, duration: float) -> Progress:
        """Train for about `duration` seconds. `now` is the run's clock, which the driver keeps.

        Collection stays in flight between calls.
        """
        progress, origin = Progress(), monotonic() - now
        timed_before = self._tally.timed_seconds
        self._pool.meter.watch.lap("waiting")
        while not self._stopped_by() and (left := now + duration - (monotonic() - origin)) > 0:
            polled_at = monotonic() - origin
            harvest = self._schedule.poll(self._weights, left)
            if self._first_step_at is None and (harvest.batch or self._pool.in_flight):
                self._first_step_at = polled_at
            if harvest.dropped:
                self._tally.dropped_steps += sum(chunk.steps for chunk in harvest.dropped)
                self._record(harvest.dropped, monotonic() - origin, progress)
            if harvest.batch:
                self._update(harvest.batch, progress)
                self._record([chunk for _, chunk in harvest.batch], monotonic() - origin, progress)
                self._weights = self._current_weights()
        timed = self._tally.timed_seconds - timed_before
        self._tally.gpu_busy_seconds += timed * gpu.busy_share(self._rule.device)
        return self._complete(progress)

    def snapshot(self) -> Snapshot:
        arrays = self._rule.export()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self._diverged("the weights")
        return Snapshot(arrays, asdict(self._tally))

    def weights(self) -> dict[str, np.ndarray]:
        """The model alone, by name."""
        return self._rule.parts["model"].export()

    def close(self) -> None:
        self._pool.close()

    def _update(self, batch: Batch, progress: Progress) -> None:
        settings, tally, chunks = self._settings, self._tally, [chunk for _, chunk in batch]
        decay = 1 - tally.steps / settings.steps if settings.lr_schedule == "linear" else 1
        metrics = self._rule.update(batch, tally.updates, lr := settings.lr * decay)
        for name, value in metrics.items():
            if name != "explained_variance" and not math.isfinite(value):
                raise self._diverged(name)
        staleness = [tally.updates - chunk.version for chunk in chunks]
        tally.count_update(staleness)
        self._time_update(steps := sum(chunk.steps for chunk in chunks))
        progress.updates.append({"lr": lr, "staleness": fmean(staleness)} | metrics)
        progress.staleness.append(Staleness(tally.updates, steps, fmean(staleness), max(staleness)))

    def _time_update(self, steps: int) -> None:
        """Everything up to the end of a session's first update is warm-up."""
        now, costs = monotonic(), self._pool.meter.take()
        if self._last_update_at is not None:
            self._tally.count_costs(costs)
            self._tally.timed_steps += steps
            self._tally.timed_seconds += now - self._last_update_at
        self._last_update_at = now

    def _record(self, chunks: Sequence[Chunk], seconds: float, progress: Progress) -> None:
        progress.episodes += self._tally.count(chunks, seconds)
        progress.restarted_slots += sum(len(c.slots) for c in chunks if c.notes.restarted)
        for chunk in chunks:
            for name, size in (
                ("worker", chunk.peak_memory_mb),
                ("worker_gpu", chunk.peak_gpu_memory_mb),
            ):
                self._memory_mb[name] = max(self._memory_mb[name], size)

    def _complete(self, progress: Progress) -> Progress:
        log, tally = self._pool.take_log(), self._tally
        tally.workers_lost += log.lost
        tally.slot_moves += log.slot_moves
        tally.generation = self._pool.generation
        progress.tally, progress.notices = deepcopy(tally), log.notices
        progress.first_step_at, progress.stopped_by = self._first_step_at, self._stopped_by()
        progress.diagnostics = self._rule.diagnose()
        progress.workers, progress.hardware = self._pool.describe(), self._hardware
        progress.peak_memory_mb = self._memory_mb | {
            "learner": peak_memory_mb(),
            "learner_gpu": gpu.peak_memory_mb(self._rule.device),
        }
        return progress

    def _stopped_by(self) -> str | None:
        if self._tally.reached_target(self._settings):
            return "target_score"
        return "steps" if self._tally.steps >= self._settings.steps else None

    def _current_weights(self) -> Weights:
        return Weights(self._tally.updates, self._rule.weights(), self._tally.steps)

    def _diverged(self, what: str) -> TrainingError:
        return TrainingError(
            f"Training diverged at step {self._tally.steps:,}: {what} became NaN or infinite. "
            "Try a lower --lr."
        )
