"""GMAC's critic: a Gaussian mixture, trained on SR(lambda) targets with the energy distance."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.config import Settings
from gmac_dist.networks.critics.base import Critic, Experience, sr_lambda_targets
from gmac_dist.networks.torsos import orthogonal
from gmac_dist.rl.energy import energy_loss
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.noise import Purpose, uniform


class MixtureCritic(Critic):
    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.particles, self.min_variance = settings.particles, settings.min_variance
        components, spread = settings.components, settings.critic_spread
        self.linear = orthogonal(nn.Linear(features, 3 * components), settings.critic_gain)
        # Components that start alike get the same gradient, and may never part.
        if components > 1:
            self.linear.bias.data.chunk(3)[1].copy_(torch.linspace(-spread, spread, components))

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        return self.linear(features)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        logits, means, spreads = predictions.chunk(3, -1)
        variances = functional.softplus(spreads) + self.min_variance
        return GaussianMixture(logits.softmax(-1), means, variances)

    def targets(self, experience: Experience) -> Tensor:
        def draw(predictions: Tensor, keys: Tensor) -> Tensor:
            picks = uniform(keys, Purpose.COMPONENT, self.particles)
            return self.distribution(predictions).particles(picks)

        return sr_lambda_targets(experience, draw)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        prediction = self.distribution(self(features, None))
        return energy_loss(prediction, GaussianMixture.from_particles(targets))
