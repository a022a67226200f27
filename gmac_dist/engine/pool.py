"""The workers as the learner sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from gmac_dist.engine.messages import Weights
from gmac_dist.engine.metering import Meter


@dataclass
class PoolLog:
    """What has happened to the workers since the learner last asked."""

    lost: int = 0
    slot_moves: int = 0
    notices: list[str] = field(default_factory=list)
    printed: str = ""  # By environments that failed before their chunk was sent.


class Pool(Protocol):
    """Each worker has at most one request in flight, which bounds the results that can wait."""

    meter: Meter
    """The pool knows when the learner waits and sends, so the rest of its time is learning."""

    @property
    def generation(self) -> int:
        """The next unused generation of the environments' random keys."""

    def idle(self) -> list[int]:
        """The workers that can collect now. Environments move between them only in this call."""

    @property
    def settled(self) -> bool:
        """Whether every environment is on a worker that is ready for it."""

    @property
    def in_flight(self) -> int:
        """Requests that are neither answered nor lost with their worker."""

    def collect(self, workers: Sequence[int], weights: Weights) -> None: ...

    def ask(self, requests: Mapping[int, Any], weights: Weights) -> None:
        """Calls each worker's `Collector.answer`, unless the worker has been lost."""

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """The oldest result, with its worker. May return None early.

        The results of several workers may come merged into one, as the first one's.
        """

    def describe(self) -> list[dict[str, Any]]:
        """Each worker's place and share, for the summary."""

    def take_log(self) -> PoolLog: ...

    def close(self) -> None: ...


def split_envs(total: int, speeds: Sequence[float]) -> list[range]:
    """Consecutive ranges, sized so that the slowest worker finishes as early as it can."""
    rates, counts = np.array(speeds), np.zeros(len(speeds), int)
    for _ in range(total):
        counts[((counts + 1) / rates).argmin()] += 1
    return [range(*ends) for ends in pairwise(accumulate(counts.tolist(), initial=0))]
