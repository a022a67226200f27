"""The classic critic: the expected return. Also no critic at all."""

import torch
from torch import Tensor, nn

from gmac_dist.config import Settings
from gmac_dist.networks.critics.base import Critic, Experience
from gmac_dist.networks.torsos import orthogonal
from gmac_dist.rl.mixture import GaussianMixture


class ScalarCritic(Critic):
    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, 1), settings.critic_gain)
        self.clip = settings.value_clip

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        return self.linear(features)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        return GaussianMixture.from_samples(predictions)

    def targets(self, experience: Experience) -> Tensor:
        return torch.stack([experience.returns, experience.predictions.squeeze(-1)], -1)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        values, (returns, old_values) = self(features, None).squeeze(-1), targets.unbind(-1)
        errors = (values - returns).square()
        if self.clip is not None:
            clipped = old_values + (values - old_values).clamp(-self.clip, self.clip)
            errors = torch.maximum(errors, (clipped - returns).square())
        return errors / 2


class NoCritic(Critic):
    """Every prediction is zero, so that an advantage is the plain return."""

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
