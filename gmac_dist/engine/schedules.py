"""Schedules decide when the learner and the workers wait. They never look inside a chunk."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from gmac_dist.engine.messages import Chunk, Weights
from gmac_dist.engine.pool import Pool

_STALENESS_PER_WORKER = 4
_GROUPS_PER_NODE = 8  # Under async, a worker then waits for others a sixteenth of the time at most.


class ScheduleOptions(NamedTuple):
    name: str  # sync, pipelined or async. The rest are for async.
    # Steps to gather for an update. Unset, it updates on every chunk.
    batch_steps: int | None = None
    batch_envs: int | None = None  # Or else, the environments to gather a chunk from.
    max_staleness: int | None = None
    wait_for_weights: bool = False  # Whether a worker does better to wait for the update.
    round_steps: int | None = None  # In one chunk from every worker, if chunks are alike.

    def group_size(self, on_node: int, in_all: int) -> int:
        """How many of a node's workers may wait for each other, to send their results as one."""
        if self.name != "async":
            return on_node
        if not (self.batch_steps and self.round_steps):
            return 1
        in_batch = self.batch_steps * in_all // self.round_steps
        return max(1, min(math.ceil(on_node / _GROUPS_PER_NODE), in_batch))


@dataclass
class Arrivals:
    batch: list[tuple[int, Chunk]] = field(default_factory=list)  # By worker, in environment order.
    dropped: list[Chunk] = field(default_factory=list)


class Schedule(Protocol):
    def poll(self, weights: Weights, timeout: float) -> Arrivals:
        """Keep the workers going and wait for one result. A batch must be trained on at once."""


class Synchronous:
    """Waits for one chunk from every worker. If `pipelined`, they collect during the update."""

    def __init__(self, pool: Pool, pipelined: bool) -> None:
        self._pool, self._pipelined = pool, pipelined
        self._arrived: list[tuple[int, Chunk]] = []

    def poll(self, weights: Weights, timeout: float) -> Arrivals:
        if not self._arrived and not self._pool.in_flight:
            self._start_round(weights)
        if result := self._pool.receive(timeout):
            self._arrived.append(result)
        if self._pool.in_flight or not self._arrived:
            return Arrivals()
        batch, self._arrived = _in_env_order(self._arrived), []
        if self._pipelined:
            self._start_round(weights)
        return Arrivals(batch)

    def _start_round(self, weights: Weights) -> None:
        workers = self._pool.idle()
        if self._pool.settled:
            self._pool.collect(workers, weights)


class Asynchronous:
    """Trains on chunks from whichever workers finish first, unless the chunks are too old."""

    def __init__(self, pool: Pool, options: ScheduleOptions) -> None:
        self._pool, self._options = pool, options
        self._arrived: list[tuple[int, Chunk]] = []
        self._most_workers = 0
        self._surplus = 0  # Steps by which the batches so far were too large.

    def poll(self, weights: Weights, timeout: float) -> Arrivals:
        self._start_idle_workers(weights)
        if (result := self._pool.receive(timeout)) is None:
            return Arrivals()
        _, chunk = result
        if weights.version - chunk.version > self._max_staleness:
            return Arrivals(dropped=[chunk])
        self._arrived.append(result)
        if not self._options.wait_for_weights and self._max_staleness > 0:
            self._start_idle_workers(weights)
        if not self._completes_batch([chunk for _, chunk in self._arrived]):
            return Arrivals()
        batch, self._arrived = _in_env_order(self._arrived), []
        return Arrivals(batch)

    def _completes_batch(self, chunks: list[Chunk]) -> bool:
        options = self._options
        if options.batch_envs:
            return sum(len(chunk.env_ids) for chunk in chunks) >= options.batch_envs
        if options.batch_steps is None:
            return True
        # Where chunks do not add up to a batch exactly, batches have the right size on average.
        surplus = self._surplus + sum(chunk.steps for chunk in chunks) - options.batch_steps
        if complete := surplus >= -chunks[-1].steps // 2:
            self._surplus = min(surplus, options.batch_steps)
        return complete

    @property
    def _max_staleness(self) -> int:
        cap = self._options.max_staleness
        return _STALENESS_PER_WORKER * self._most_workers if cap is None else cap

    def _start_idle_workers(self, weights: Weights) -> None:
        workers = self._pool.idle()
        # Wait for all workers to start, or the first one might collect the whole run.
        if not self._most_workers and not self._pool.settled:
            return
        self._pool.collect(workers, weights)
        self._most_workers = max(self._most_workers, self._pool.in_flight)


def build_schedule(pool: Pool, options: ScheduleOptions) -> Schedule:
    if options.name == "async":
        return Asynchronous(pool, options)
    return Synchronous(pool, pipelined=options.name == "pipelined")


def _in_env_order(results: list[tuple[int, Chunk]]) -> list[tuple[int, Chunk]]:
    return sorted(results, key=lambda result: result[1].env_ids[0])
