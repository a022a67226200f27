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
        self.linear = orthogonal(nn.Linear(features, 1), gain=1.0)
        self.clip = settings.value_clip

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        ones = torch.ones_like(predictions)
        return GaussianMixture(ones, predictions, torch.zeros_like(ones))

    def targets(self, experience: Experience) -> Tensor:
        return torch.stack([experience.returns, experience.predictions.squeeze(-1)], -1)

    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:
        values, (returns, old_values) = predictions.squeeze(-1), targets.unbind(-1)
        errors = (values - returns).square()
        if self.clip is not None:
            clipped = old_values + (values - old_values).clamp(-self.clip, self.clip)
            errors = torch.maximum(errors, (clipped - returns).square())
        return errors / 2
