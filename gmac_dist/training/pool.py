"""The workers as the learner sees them, and the pool that runs them in its own process."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from gmac_dist.training.job import Job
from gmac_dist.training.messages import Chunk, Gradient, Share, Weights
from gmac_dist.training.timing import Meter
from gmac_dist.training.worker import Worker


@dataclass
class PoolLog:
    """What has happened to the workers since the learner last asked."""

    lost: int = 0
    slot_moves: int = 0
    notices: list[str] = field(default_factory=list)


class Pool(Protocol):
    """Each worker has at most one request in flight, which bounds the results that can wait."""

    meter: Meter
    """The pool knows when the learner waits and sends, so the rest of its time is learning."""

    @property
    def generation(self) -> int:
        """The next unused generation of slot keys."""

    def idle(self) -> list[int]:
        """The workers that can collect now. Slots move between workers only in this call."""

    @property
    def settled(self) -> bool:
        """Whether every slot is on a worker that is ready for it."""

    @property
    def in_flight(self) -> int:
        """Requests that are neither answered nor lost with their worker."""

    def collect(self, worker: int, weights: Weights) -> None: ...

    def differentiate(self, worker: int, weights: Weights, share: Share) -> None:
        """Does nothing if the worker has been lost."""

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """The oldest finished request's worker and result. May return None early."""

    def describe(self) -> list[dict[str, Any]]:
        """Each worker's place and share, for the summary."""

    def take_log(self) -> PoolLog: ...

    def close(self) -> None: ...


def split_slots(total: int, speeds: Sequence[float]) -> list[range]:
    """Consecutive ranges, sized so that the slowest worker finishes as early as it can."""
    rates, counts = np.array(speeds), np.zeros(len(speeds), int)
    for _ in range(total):
        counts[((counts + 1) / rates).argmin()] += 1
    return [range(*ends) for ends in pairwise(accumulate(counts.tolist(), initial=0))]


class LocalPool:
    """Workers that run in the caller's process, at the moment they are asked."""

    settled = True

    def __init__(self, job: Job, device: str, threads: int, generation: int, size: int = 1) -> None:
        self._workers = [Worker(job, device, threads) for _ in range(size)]
        for worker, slots in zip(
            self._workers, split_slots(job.settings.envs, [1] * size), strict=True
        ):
            worker.assign(slots, generation)
        self.generation, self.meter = generation + 1, Meter()
        self._results: deque[tuple[int, Any]] = deque()

    def idle(self) -> list[int]:
        busy = {worker for worker, _ in self._results}
        return [worker for worker in range(len(self._workers)) if worker not in busy]

    @property
    def in_flight(self) -> int:
        return len(self._results)

    def collect(self, worker: int, weights: Weights) -> None:
        self._call(worker, lambda: self._workers[worker].collect(weights))

    def differentiate(self, worker: int, weights: Weights, share: Share) -> None:
        self._call(worker, lambda: self._workers[worker].differentiate(weights, share))

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        return self._results.popleft() if self._results else None

    def describe(self) -> list[dict[str, Any]]:
        return []

    def take_log(self) -> PoolLog:
        return PoolLog()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, worker: int, work: Callable[[], Chunk | Gradient]) -> None:
        with self.meter.phase("waiting"):
            result = work()
        self.meter.add_worker_seconds(result.seconds)
        self._results.append((worker, result))
