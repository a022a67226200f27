"""The GMAC paper's baselines: an implicit quantile network, trained on SR(lambda) samples."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.config import Settings
from gmac_dist.networks.critics.base import Critic, Experience, sr_lambda_targets
from gmac_dist.networks.threads import sharded
from gmac_dist.networks.torsos import orthogonal
from gmac_dist.rl.energy import sample_energy_loss
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.noise import Purpose, uniform

_COSINES = 64
_EVEN_FRACTIONS = 4 * _COSINES  # A coarser grid would fall in step with the cosines.
_STATES_AT_ONCE = {"cpu": 64, "cuda": 4096}  # Each holds a feature vector for every fraction.


class QuantileCritic(Critic):
    """IQAC. A prediction is the return's quantiles at random fractions, and so a sample of it."""

    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.count = settings.quantiles
        self.embedding = nn.Sequential(orthogonal(nn.Linear(_COSINES, features)), nn.ReLU(True))
        self.hidden = nn.Sequential(orthogonal(nn.Linear(features, features)), nn.ReLU(True))
        self.linear = orthogonal(nn.Linear(features, 1), settings.critic_gain)

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        if keys is None:
            indices = torch.arange(_EVEN_FRACTIONS, device=features.device)
            middles = (indices + 0.5) / _EVEN_FRACTIONS
            fractions = middles.expand(*features.shape[:-1], -1)
        else:
            fractions = uniform(keys, Purpose.FRACTION, self.count)
        rows = _STATES_AT_ONCE["cuda" if features.is_cuda else "cpu"]
        parts = (
            tensor.reshape(-1, tensor.shape[-1]).split(rows) for tensor in (features, fractions)
        )
        return torch.cat(list(map(self.quantiles, *parts))).view(fractions.shape)

    def quantiles(self, features: Tensor, fractions: Tensor) -> Tensor:  # [N, F], [N, M] -> [N, M]
        frequencies = math.pi * torch.arange(1, _COSINES + 1, device=features.device)

        def run(features: Tensor, fractions: Tensor) -> Tensor:
            embedded = self.embedding((fractions.unsqueeze(-1) * frequencies).cos_())
            return self.linear(self.hidden(embedded * features.unsqueeze(-2))).squeeze(-1)

        return sharded(run, self.parameters(), features, fractions)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        return GaussianMixture.from_samples(predictions)

    def targets(self, experience: Experience) -> Tensor:  # [T, B, 2, M]
        """The samples, and the fractions at which to predict them."""
        samples = sr_lambda_targets(experience, lambda predictions, _: predictions.unsqueeze(-2))
        fractions = uniform(experience.keys, Purpose.TRAINED_FRACTION, self.count)
        return torch.cat([samples, fractions.unsqueeze(-2)], -2)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        samples, fractions = targets.unbind(-2)
        return quantile_huber_loss(self.quantiles(features, fractions), fractions, samples)


class EnergyQuantileCritic(QuantileCritic):
    """IQAC-E: the same network, on the energy distance between samples."""

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        samples, fractions = targets.unbind(-2)
        return sample_energy_loss(self.quantiles(features, fractions), samples)


def quantile_huber_loss(
    quantiles: Tensor,  # [..., N]
    fractions: Tensor,  # [..., N]
    samples: Tensor,  # [..., M]
) -> Tensor:  # [...]
    """Summed over quantiles and averaged over samples, with kappa 1 (Dabney et al. 2018)."""
    predicted, real = torch.broadcast_tensors(quantiles.unsqueeze(-1), samples.unsqueeze(-2))
    fractions = fractions.unsqueeze(-1)
    weights = torch.where(predicted > real, 1 - fractions, fractions)
    return (weights * functional.huber_loss(predicted, real, reduction="none")).mean(-1).sum(-1)
