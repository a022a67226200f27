"""Critics, by the names that `--critic` takes."""

from collections.abc import Callable

from gmac_dist.agent.critics.base import Critic
from gmac_dist.agent.critics.gmac import MixtureCritic
from gmac_dist.agent.critics.iqac import EnergyQuantileCritic, QuantileCritic
from gmac_dist.agent.critics.scalar import ScalarCritic
from gmac_dist.config import Settings

CRITICS: dict[str, Callable[[int, Settings], Critic]] = {
    "gmac": MixtureCritic,
    "scalar": ScalarCritic,
    "iqac": QuantileCritic,
    "iqac-e": EnergyQuantileCritic,
}
