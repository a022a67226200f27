"""The two seams between a method and the machinery that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from gmac_dist.training.messages import Chunk, Gradient, Notes, Share, Snapshot, Weights
from gmac_dist.training.timing import Stopwatch

Batch = Sequence[tuple[int, Chunk]]  # By worker, in slot order.
Metrics = dict[str, float]


class Collected(NamedTuple):
    steps: int
    payload: Any  # What the update rule takes.
    notes: Notes


class Collector(ABC):
    """The worker's side: plays some slots with the weights that it is given."""

    device: torch.device

    @abstractmethod
    def assign(self, slots: range, generation: int) -> None:
        """Start new episodes in `slots`."""

    @abstractmethod
    def load(self, weights: Weights) -> None: ...

    @abstractmethod
    def collect(self, watch: Stopwatch) -> Collected: ...

    @abstractmethod
    def close(self) -> None:
        """Give up the slots."""

    def differentiate(self, share: Share) -> Gradient:
        """The gradient on a part of a batch that `collect` held back, if it does so."""
        raise NotImplementedError


class Stateful(Protocol):
    def export(self) -> dict[str, np.ndarray]: ...

    def restore(self, arrays: Mapping[str, np.ndarray]) -> object: ...


class UpdateRule(ABC):
    """The learner's side: changes the weights, and owns all that a checkpoint holds of them."""

    device: torch.device
    precision: torch.dtype
    parts: dict[str, Stateful]
    """What checkpoints store, by name. The part "model" is enough to play with."""

    @abstractmethod
    def update(self, batch: Batch, version: int, lr: float) -> Metrics: ...

    @abstractmethod
    def weights(self) -> np.ndarray:
        """What the collectors load. It may change with the next update."""

    def rehearse(self) -> None:  # noqa: B027
        """Have a GPU load its kernels and capture its graphs. This may spoil the `parts`."""

    def diagnose(self) -> Metrics:
        """Metrics that are too dear to measure at every update."""
        return {}

    def export(self) -> dict[str, np.ndarray]:
        return {
            f"{prefix}/{name}": array
            for prefix, part in self.parts.items()
            for name, array in part.export().items()
        }

    def restore(self, snapshot: Snapshot) -> None:
        for prefix, part in self.parts.items():
            part.restore(snapshot.section(prefix))
