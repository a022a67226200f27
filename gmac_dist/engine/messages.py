"""What passes between driver, learner and workers: plain data and NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

WITH_THE_CHUNK = 2**31  # An `EpisodeEnd.step` that lies beyond every chunk.
# The columns of metrics.csv that every run has, before and after those of its job.
FIRST_COLUMNS = ("steps", "seconds", "lr", "staleness")
LAST_COLUMNS = (
    *("score", "steps_per_second", "updates", "episodes"),
    *("dropped_steps", "workers", "restarted_slots"),
)
EVAL_COLUMN = "eval_score"


class Weights(NamedTuple):
    version: int  # Updates so far.
    values: np.ndarray
    steps: int = 0  # Taken so far.
    coarse: int = 0  # How many of the first values the learner computes with in bfloat16.


@dataclass
class Reply:
    """A collector's answer to a request from its update rule."""

    payload: Any
    seconds: Mapping[str, float]  # By phase.


class EpisodeEnd(NamedTuple):
    """An episode that ended within a chunk."""

    step: int
    slot: int
    score: float
    length: int
    info: Mapping[str, float] = {}  # The numbers that the run keeps from the last info.


@dataclass
class Notes:
    """What a worker saw while it collected, whether it sends a rollout or a gradient."""

    endings: list[EpisodeEnd]
    restarted: bool  # These are the first steps since the environments were started.
    unscored: Sequence[int] = ()  # Environments whose next score is needed for a fair mean.
    measurements: Any = None  # The job's own, for its update rule.


@dataclass
class Chunk:
    """What a worker sends for one rollout of its environments, or several workers together."""

    version: int
    env_ids: Sequence[int]
    steps: int
    payload: Any  # What the update rule takes, such as a rollout or a gradient.
    notes: Notes
    seconds: dict[str, float] = field(default_factory=dict)  # By phase.
    peak_memory_mb: float = 0.0
    peak_gpu_memory_mb: float = 0.0
    notices: Sequence[str] = ()  # What its worker has logged in another process.
    workers: int = 1  # How many workers' chunks are merged in it.
    printed: str = ""  # What its environments have printed or warned of.


class Episode(NamedTuple):
    steps: int
    seconds: float
    slot: int
    score: float
    length: int
    info: Mapping[str, float] = {}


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
