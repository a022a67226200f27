"""The classic critic: the expected return, trained on TD(lambda) or n-step returns."""

import torch
from torch import Tensor, nn

from gmac_dist.agent.critics.base import Critic, Experience
from gmac_dist.agent.torsos import orthogonal
from gmac_dist.config import Settings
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
        values, (returns, old_values) = self.linear(features).squeeze(-1), targets.unbind(-1)
        errors = (values - returns).square()
        if self.clip is not None:
            clipped = old_values + (values - old_values).clamp(-self.clip, self.clip)
            errors = torch.maximum(errors, (clipped - returns).square())
        return errors / 2
