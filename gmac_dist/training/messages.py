"""What passes between driver, learner and workers: plain data and NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gmac_dist.rl.moments import Moments

WITH_THE_CHUNK = 2**31  # An `Ending.step` that lies beyond every chunk.


class Weights(NamedTuple):
    version: int  # Updates so far.
    values: np.ndarray
    steps: int = 0  # Taken so far.


class Gradient(NamedTuple):
    """Of the mean loss over `samples` samples, with the means of the loss's metrics."""

    values: np.ndarray
    samples: int
    metrics: np.ndarray
    seconds: Mapping[str, float] = {}  # By phase, unless a chunk carries them.


class HeldBatch(NamedTuple):
    """Stands for a batch that the worker keeps, to be asked for gradients of parts of it."""

    advantages: np.ndarray  # [rows, columns], see `Replica.rows`


class Share(NamedTuple):
    """A worker's part of a minibatch."""

    rows: np.ndarray
    advantages: np.ndarray


class Ending(NamedTuple):
    """A game that ended within a chunk."""

    step: int
    slot: int
    score: float
    length: int


class Forecast(NamedTuple):
    """A critic's prediction, and the return that followed: `earned`, plus a draw for any rest.

    The learner keeps these. An array would keep its whole chunk in the object store.
    """

    prediction: list[float]
    reward_gain: float  # The prediction's units.
    earned: float
    rest: list[float]  # The prediction where the return was cut short.
    rest_weight: float


@dataclass
class Notes:
    """What a worker saw while it collected, whatever it then sends."""

    endings: list[Ending]
    restarted: bool  # These are the slots' first steps since they were started.
    unscored: Sequence[int] = ()  # Slots whose next score is needed for a fair mean.
    observations: Moments = field(default_factory=Moments.empty)
    returns: Moments = field(default_factory=Moments.empty)
    forecasts: Sequence[Forecast] = ()
    explained_variance: float = 0.0


@dataclass
class Chunk:
    """One worker's slots for one rollout."""

    version: int
    slots: range
    steps: int
    payload: Any  # What the update rule takes, such as a rollout or a gradient.
    notes: Notes
    seconds: dict[str, float] = field(default_factory=dict)  # By phase.
    peak_memory_mb: float = 0.0
    peak_gpu_memory_mb: float = 0.0


class Episode(NamedTuple):
    steps: int
    seconds: float
    slot: int
    score: float
    length: int


class Staleness(NamedTuple):
    """How many updates old the chunks of one update were."""

    update: int
    batch: int  # Steps.
    mean: float
    max: int


class Snapshot(NamedTuple):
    """Everything that the learner needs to carry on."""

    arrays: dict[str, np.ndarray]
    state: dict[str, Any]  # Fits in JSON.

    def section(self, prefix: str) -> dict[str, np.ndarray]:
        return {
            name.removeprefix(f"{prefix}/"): array
            for name, array in self.arrays.items()
            if name.startswith(f"{prefix}/")
        }
