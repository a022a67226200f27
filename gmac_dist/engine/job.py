"""A job is a method with its settings. The engine knows only its collector and update rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from gmac_dist.config import RunSettings
from gmac_dist.engine.evaluator import Scores
from gmac_dist.engine.messages import Chunk, Notes, Snapshot, Weights
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.engine.pool import Pool
from gmac_dist.engine.schedules import ScheduleOptions
from gmac_dist.engine.tally import Tally
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError

Chunks = Sequence[tuple[int, Chunk]]  # By worker, in environment order.
Metrics = dict[str, float]


class Collected(NamedTuple):
    env_ids: range
    steps: int
    payload: Any  # What the update rule takes.
    notes: Notes


class Collector(ABC):
    """The worker's side: runs some environments with the weights that it is given."""

    device: torch.device

    @abstractmethod
    def assign(self, env_ids: range, generation: int) -> None:
        """Start new episodes in the environments `env_ids`."""

    @abstractmethod
    def load(self, weights: Weights) -> None: ...

    @abstractmethod
    def collect(self, watch: Stopwatch) -> Collected: ...

    @abstractmethod
    def close(self) -> None:
        """Close the environments."""

    def answer(self, request: Any, /) -> Any:
        """Answers `Pool.ask`, which an update rule may use to get a gradient on a minibatch."""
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
    coarse = 0
    """See `Weights.coarse`."""

    @abstractmethod
    def update(self, chunks: Chunks, version: int, lr: float, steps: int = 0) -> Metrics:
        """`version` counts the updates so far, and `steps` the steps."""

    @abstractmethod
    def weights(self) -> np.ndarray:
        """What the collectors load. It may change with the next update."""

    def warm_up(self) -> None:  # noqa: B027
        """Has a GPU load its kernels and capture its graphs. This may change the `parts`."""

    def diagnose(self) -> Metrics:
        """Metrics that are too costly to measure at every update."""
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


class Timed(Protocol):
    def steps_per_second(self, seconds: float) -> float: ...

    def close(self) -> None: ...


class Needs(NamedTuple):
    """What decides where a job runs."""

    convolutional: bool  # Whether its network gains from threads, or from a GPU in a worker.
    threaded: bool  # Whether one worker's environments can use several cores.
    own_code: bool = False  # Whether other nodes may need the user's modules.
    message_bytes: int = 0  # About the most that is in transit at once, besides weights.
    memory_bytes: int = 0  # A lower estimate, besides each process's own Torch.
    light_updates: bool = False  # Whether the workers do most of the learning.
    uneven: bool = False  # Whether one chunk may take far longer than those before it.


class Job(ABC):
    settings: RunSettings

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The names of all that its update rule may measure."""

    @property
    @abstractmethod
    def spaces(self) -> Spaces: ...

    @property
    @abstractmethod
    def network(self) -> str:
        """The network and its input, in a few words."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """Identifies its environment. A run can be resumed only in the same one."""

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @property
    @abstractmethod
    def schedule(self) -> ScheduleOptions: ...

    @abstractmethod
    def collector(self, device: str, threads: int) -> Collector: ...

    @abstractmethod
    def update_rule(self, device: str, pool: Pool | None = None) -> UpdateRule: ...

    def for_workers(self, count: int) -> "Job":
        """The job with the settings that depend on the number of workers resolved."""
        return self

    def merge(self, parts: Sequence[Any]) -> Any:
        """Several workers' payloads or measurements as one, or None if they must stay apart."""
        return None

    def pack(self, payload: Any) -> Any:
        """Prepares a chunk's payload for crossing the network, such as by compressing it."""
        return payload

    def unpack(self, packed: Any) -> Any:
        """Undoes `pack`, and leaves a payload that was not packed as it is."""
        return packed

    def random_play(self, num_envs: int, threads: int) -> Timed:
        """Its environments alone, to measure how fast they could go."""
        raise NotImplementedError

    def score(self, model: Mapping[str, np.ndarray], steps: int, threads: int) -> Scores:
        """A `Scorer`, for jobs whose settings can evaluate."""
        raise NotImplementedError

    def policy(self, model: Mapping[str, np.ndarray]) -> Any:
        """What plays with these weights, for a callback."""
        raise RefusedError("Only a callback of train or resume can get the policy.")

    def files(self) -> dict[str, bytes]:
        """Inputs that the run folder must keep, by name."""
        return {}

    def first_snapshot(self) -> Snapshot:
        return Snapshot(self.first_rule().export(), asdict(Tally()))

    def first_rule(self) -> UpdateRule:
        """The update rule with the weights that a new run starts from."""
        return self.update_rule("cpu")
