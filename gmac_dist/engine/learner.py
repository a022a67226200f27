"""The learner: runs a job's update rule, and drives the workers by its schedule."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from statistics import fmean
from time import monotonic
from typing import Any, Protocol

import numpy as np
import torch

from gmac_dist.engine.env_activity import EnvActivity
from gmac_dist.engine.job import Chunks, Job, Metrics
from gmac_dist.engine.messages import Chunk, Episode, Snapshot, Staleness, Weights
from gmac_dist.engine.metering import gpu_busy_share, peak_gpu_memory_mb
from gmac_dist.engine.pool import Pool
from gmac_dist.engine.schedules import build_schedule
from gmac_dist.engine.tally import Tally
from gmac_dist.errors import TrainingError
from gmac_dist.heartbeat import CancelledError
from gmac_dist.machine import cpu_name, peak_memory_mb, usable_cores

_BACKUP_SHARE = 0.004  # The share of the time that may go to taking backups.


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
    printed: str = ""
    workers: list[dict[str, Any]] = field(default_factory=list)
    peak_memory_mb: dict[str, float] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)  # The learner's.


class AnyLearner(Protocol):
    """A `Learner`, or a handle on one in another process."""

    def advance(self, now: float, duration: float, pause_at: float = math.inf) -> Progress: ...

    def unreported(self) -> Progress | None: ...

    def snapshot(self) -> Snapshot: ...

    def weights(self) -> dict[str, np.ndarray]: ...


class Learner:
    def __init__(
        self, job: Job, device: str, snapshot: Snapshot, open_pool: Callable[[int], Pool]
    ) -> None:
        """`open_pool` starts the workers, given the first generation of keys that they may use."""
        self._settings = job.settings
        self._tally = Tally(**deepcopy(snapshot.state))
        self._pool = open_pool(self._tally.generation)
        with ExitStack() as on_failure:
            on_failure.callback(self._pool.close)
            self._rule = job.update_rule(device, self._pool)
            if device == "cuda":  # The workers are still building their environments.
                self._rule.warm_up()
            self._rule.restore(snapshot)
            on_failure.pop_all()
        self._schedule = build_schedule(self._pool, job.schedule)
        self._weights = self._current_weights()
        self._backup, self._backup_due, self._intact = snapshot, 0.0, True
        self._unreported: Progress | None = None
        self._last_update_at: float | None = None
        self._first_step_at: float | None = None
        self._activity = EnvActivity(job.settings.envs)
        self._memory_mb = {"worker": 0.0, "worker_gpu": 0.0}
        self._hardware = {
            "cpu": cpu_name(),
            "cores": usable_cores(),
            "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
            "precision": str(self._rule.precision).removeprefix("torch."),
        }

    def advance(self, now: float, duration: float, pause_at: float = math.inf) -> Progress:
        """Train for about `duration` seconds, or until the run has taken `pause_at` steps.

        `now` is the run's clock, which the driver keeps. Collection stays in flight between calls.
        """
        progress, timed_before = Progress(), self._tally.timed_seconds
        self._pool.meter.watch.lap("waiting")
        self._back_up()
        self._intact = False
        fault = self._train(progress, monotonic() - now, now + duration, pause_at)
        timed = self._tally.timed_seconds - timed_before
        self._tally.gpu_busy_seconds += timed * gpu_busy_share(self._rule.device)
        self._complete(progress)
        self._intact = True
        if fault:
            self._unreported = progress
            raise fault
        return progress

    def unreported(self) -> Progress | None:
        """The progress made before `advance` raised a worker's error, which spoils no weights."""
        return self._unreported

    def snapshot(self) -> Snapshot:
        """The current state. After an update that failed or was cut short, the last good one."""
        if not self._intact:
            return self._backup
        arrays = self._rule.export()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            self._intact = False
            raise self._diverged("the weights")
        return Snapshot(arrays, asdict(self._tally))

    def weights(self) -> dict[str, np.ndarray]:
        """The model alone, by name."""
        return self._rule.parts["model"].export()

    def close(self) -> None:
        self._pool.close()

    def _back_up(self) -> None:
        if (began := monotonic()) >= self._backup_due:
            self._backup = self.snapshot()
            self._backup_due = began + (monotonic() - began) / _BACKUP_SHARE

    def _train(
        self, progress: Progress, origin: float, until: float, pause_at: float
    ) -> Exception | None:
        """Returns a worker's error, if one has ended it."""
        while not self._stopped_by() and (left := until - (monotonic() - origin)) > 0:
            polled_at = monotonic() - origin
            try:
                arrivals = self._schedule.poll(self._weights, left)
            except CancelledError:
                break
            except Exception as error:
                return error
            if self._first_step_at is None and (arrivals.batch or self._pool.in_flight):
                self._first_step_at = polled_at
            if arrivals.dropped:
                self._tally.dropped_steps += sum(chunk.steps for chunk in arrivals.dropped)
                self._activity.count(arrivals.dropped, self._tally.updates)
                self._record(arrivals.dropped, monotonic() - origin, progress)
            if arrivals.batch:
                self._update(arrivals.batch, progress)
                self._record([chunk for _, chunk in arrivals.batch], monotonic() - origin, progress)
                self._weights = self._current_weights()
                if self._tally.steps >= pause_at:
                    break
        return None

    def _update(self, batch: Chunks, progress: Progress) -> None:
        settings, tally, chunks = self._settings, self._tally, [chunk for _, chunk in batch]
        decay = 1 - tally.steps / settings.steps if settings.lr_schedule == "linear" else 1
        metrics = self._rule.update(batch, tally.updates, lr := settings.lr * decay, tally.steps)
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise self._diverged(name)
        staleness = [
            tally.updates - chunk.version for chunk in chunks for _ in range(chunk.workers)
        ]
        self._activity.count(chunks, tally.updates)
        tally.count_update(staleness)
        self._time_update(steps := sum(chunk.steps for chunk in chunks))
        progress.updates.append({"lr": lr, "staleness": fmean(staleness)} | metrics)
        progress.staleness.append(Staleness(tally.updates, steps, fmean(staleness), max(staleness)))

    def _time_update(self, steps: int) -> None:
        """Everything up to the end of a segment's first update is warm-up."""
        now, costs = monotonic(), self._pool.meter.take()
        if self._last_update_at is not None:
            self._tally.count_costs(costs)
            self._tally.timed_steps += steps
            self._tally.timed_seconds += now - self._last_update_at
        self._last_update_at = now

    def _record(self, chunks: Sequence[Chunk], seconds: float, progress: Progress) -> None:
        progress.episodes += self._tally.count(chunks, seconds)
        progress.restarted_slots += sum(len(c.env_ids) for c in chunks if c.notes.restarted)
        for chunk in chunks:
            progress.printed += chunk.printed
            for name, size in (
                ("worker", chunk.peak_memory_mb),
                ("worker_gpu", chunk.peak_gpu_memory_mb),
            ):
                self._memory_mb[name] = max(self._memory_mb[name], size)

    def _complete(self, progress: Progress) -> None:
        log, tally = self._pool.take_log(), self._tally
        tally.workers_lost += log.lost
        tally.slot_moves += log.slot_moves
        tally.generation = self._pool.generation
        progress.tally, progress.notices = deepcopy(tally), log.notices
        progress.first_step_at, progress.stopped_by = self._first_step_at, self._stopped_by()
        progress.diagnostics = self._rule.diagnose()
        progress.printed += log.printed
        self._activity.mark()
        progress.hardware, progress.workers = self._hardware, self._pool.describe()
        for worker in progress.workers:
            worker |= self._activity.of(worker["first_slot"], worker["slots"])
        progress.peak_memory_mb = self._memory_mb | {
            "learner": peak_memory_mb(),
            "learner_gpu": peak_gpu_memory_mb(self._rule.device),
        }

    def _stopped_by(self) -> str | None:
        if self._tally.reached_target(self._settings):
            return "target_score"
        return "steps" if self._tally.steps >= self._settings.steps else None

    def _current_weights(self) -> Weights:
        rule = self._rule
        return Weights(self._tally.updates, rule.weights(), self._tally.steps, rule.coarse)

    def _diverged(self, what: str) -> TrainingError:
        return TrainingError(
            f"Training diverged at step {self._tally.steps:,}: {what} became NaN or infinite. "
            "Try a lower --lr."
        )
