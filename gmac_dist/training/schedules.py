"""Schedules: who waits for whom. They see chunks and versions, never what a chunk holds."""

from dataclasses import dataclass, field
from typing import Protocol

from gmac_dist.config import AnySettings
from gmac_dist.training.messages import Chunk, Weights
from gmac_dist.training.pool import Pool

_STALENESS_PER_WORKER = 4


@dataclass
class Harvest:
    batch: list[tuple[int, Chunk]] = field(default_factory=list)  # By worker, in slot order.
    dropped: list[Chunk] = field(default_factory=list)


class Schedule(Protocol):
    def poll(self, weights: Weights, timeout: float) -> Harvest:
        """Keep the workers going and wait for one result. A batch must be trained on at once."""


class Synchronous:
    """One chunk from every worker. If `pipelined`, the next are collected during the update."""

    def __init__(self, pool: Pool, pipelined: bool) -> None:
        self._pool, self._pipelined = pool, pipelined
        self._arrived: list[tuple[int, Chunk]] = []

    def poll(self, weights: Weights, timeout: float) -> Harvest:
        if not self._arrived and not self._pool.in_flight:
            self._start_round(weights)
        if result := self._pool.receive(timeout):
            self._arrived.append(result)
        if self._pool.in_flight or not self._arrived:
            return Harvest()
        batch, self._arrived = _in_slot_order(self._arrived), []
        if self._pipelined:
            self._start_round(weights)
        return Harvest(batch)

    def _start_round(self, weights: Weights) -> None:
        workers = self._pool.idle()
        if self._pool.settled:
            for worker in workers:
                self._pool.collect(worker, weights)


class Asynchronous:
    """Chunks from whichever workers finish first, unless they are too old."""

    def __init__(self, pool: Pool, settings: AnySettings) -> None:
        self._pool, self._settings = pool, settings
        self._arrived: list[tuple[int, Chunk]] = []
        self._most_workers = 0

    def poll(self, weights: Weights, timeout: float) -> Harvest:
        self._employ(weights)
        if (result := self._pool.receive(timeout)) is None:
            return Harvest()
        _, chunk = result
        if weights.version - chunk.version > self._max_staleness:
            return Harvest(dropped=[chunk])
        self._arrived.append(result)
        # A gradient is applied in a moment, so its worker does better to wait for the new weights.
        if self._settings.send == "rollouts" and self._max_staleness > 0:
            self._employ(weights)
        if not self._is_batch([chunk for _, chunk in self._arrived]):
            return Harvest()
        batch, self._arrived = _in_slot_order(self._arrived), []
        return Harvest(batch)

    def _is_batch(self, chunks: list[Chunk]) -> bool:
        settings = self._settings
        if settings.whole_episodes and settings.batch is None:
            return sum(len(chunk.slots) for chunk in chunks) >= settings.envs
        return sum(chunk.steps for chunk in chunks) >= (settings.batch or 1)

    @property
    def _max_staleness(self) -> int:
        cap = self._settings.max_staleness
        return _STALENESS_PER_WORKER * self._most_workers if cap is None else cap

    def _employ(self, weights: Weights) -> None:
        for worker in self._pool.idle():
            self._pool.collect(worker, weights)
        self._most_workers = max(self._most_workers, self._pool.in_flight)


def build_schedule(pool: Pool, settings: AnySettings) -> Schedule:
    if settings.schedule == "async":
        return Asynchronous(pool, settings)
    return Synchronous(pool, pipelined=settings.schedule == "pipelined")


def _in_slot_order(results: list[tuple[int, Chunk]]) -> list[tuple[int, Chunk]]:
    return sorted(results, key=lambda result: result[1].slots.start)
