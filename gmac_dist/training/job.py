"""A job: a method with its settings and its environment, ready to be sent to any process."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from gmac_dist.config import AnySettings
from gmac_dist.envs.spaces import Spaces
from gmac_dist.training.messages import Snapshot
from gmac_dist.training.seams import Collector, UpdateRule
from gmac_dist.training.tally import Tally

if TYPE_CHECKING:
    from gmac_dist.training.pool import Pool


class Needs(NamedTuple):
    """What decides where a job runs."""

    convolutional: bool  # Whether its network gains from threads, or from a GPU in a worker.
    threaded: bool  # Whether one worker's environments can use several cores.
    own_code: bool = False  # Whether other nodes may need the user's modules.
    message_bytes: int = 0  # About the most that is in transit at once, besides weights.
    memory_bytes: int = 0  # A lower estimate, besides each process's own Torch.
    uneven: bool = False  # Whether one chunk may take far longer than those before it.


class Job(ABC):
    settings: AnySettings

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The names of all that its update rule may measure."""

    @property
    @abstractmethod
    def spaces(self) -> Spaces: ...

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def collector(self, device: str, threads: int) -> Collector: ...

    @abstractmethod
    def update_rule(self, device: str, pool: "Pool | None" = None) -> UpdateRule: ...

    def files(self) -> dict[str, bytes]:
        """Inputs that the run folder must keep, by name."""
        return {}

    def first_snapshot(self) -> Snapshot:
        return Snapshot(self.update_rule("cpu").export(), asdict(Tally()))
