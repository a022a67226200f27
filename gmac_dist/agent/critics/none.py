"""No critic: every prediction is zero, so that an advantage is the plain return."""

from torch import Tensor

from gmac_dist.agent.critics.base import Critic, Experience
from gmac_dist.config import Settings
from gmac_dist.rl.mixture import GaussianMixture


class NoCritic(Critic):
    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        return features.new_zeros(*features.shape[:-1], 1)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        return GaussianMixture.from_samples(predictions)

    def targets(self, experience: Experience) -> Tensor:
        return experience.returns

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return targets.new_zeros(len(targets))
