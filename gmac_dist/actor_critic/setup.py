"""All that it takes to build an actor-critic and its environments."""

from dataclasses import dataclass, field

from gmac_dist.agent.own import OwnParts
from gmac_dist.config import Settings
from gmac_dist.envs.task import Task


@dataclass(frozen=True)
class Setup:
    settings: Settings
    task: Task
    precision: str
    own: OwnParts = field(default_factory=OwnParts)
