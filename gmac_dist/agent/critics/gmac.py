"""GMAC's critic: a Gaussian mixture, trained on SR(lambda) targets with the energy distance."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.agent.critics.base import Critic, Experience
from gmac_dist.agent.torsos import orthogonal
from gmac_dist.config import Settings
from gmac_dist.rl.energy import energy_loss
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.noise import Purpose, derive, uniform
from gmac_dist.rl.sr_lambda import sr_lambda


class MixtureCritic(Critic):
    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.particles, self.min_variance = settings.particles, settings.min_variance
        components, spread = settings.components, settings.critic_spread
        self.linear = orthogonal(nn.Linear(features, 3 * components), gain=1.0)
        # Components that start alike get the same gradient, and may never part.
        if components > 1:
            self.linear.bias.data.chunk(3)[1].copy_(torch.linspace(-spread, spread, components))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        logits, means, spreads = predictions.chunk(3, -1)
        variances = functional.softplus(spreads) + self.min_variance
        return GaussianMixture(logits.softmax(-1), means, variances)

    def targets(self, experience: Experience) -> Tensor:
        def draw(predictions: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
            picks = uniform(keys, Purpose.COMPONENT, self.particles)
            replacements = uniform(keys, Purpose.REPLACEMENT, self.particles)
            return self.distribution(predictions).particles(picks), replacements

        transitions, keys, fallback = experience.transitions, experience.keys, None
        if transitions.ratios is not None:
            fallback = draw(experience.predictions, derive(keys, Purpose.CORRECTION, 1).squeeze(-1))
        return sr_lambda(transitions, *draw(experience.next_predictions, keys), fallback)

    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return energy_loss(self.distribution(predictions), GaussianMixture.from_particles(targets))
