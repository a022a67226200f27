"""Gaussian mixtures, the form in which a critic reports the distribution of the return."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class GaussianMixture(NamedTuple):
    weights: Tensor  # [..., K], summing to one
    means: Tensor  # [..., K]
    variances: Tensor  # [..., K], zero for a point mass

    @classmethod
    def from_particles(cls, particles: Tensor) -> Self:  # [..., 2, M]
        """The equal-weight mixture of (mean, variance) particles."""
        means, variances = particles.unbind(-2)
        return cls(torch.full_like(means, 1 / means.shape[-1]), means, variances)

    @property
    def mean(self) -> Tensor:  # [...]
        return (self.weights * self.means).sum(-1)

    @property
    def variance(self) -> Tensor:  # [...]
        offsets = self.means - self.mean.unsqueeze(-1)
        return (self.weights * (self.variances + offsets.square())).sum(-1)

    def particles(self, noise: Tensor) -> Tensor:  # [..., M] uniform -> [..., 2, M]
        """The mean and variance of components picked by their weights."""
        boundaries = self.weights[..., :-1].cumsum(-1)
        picked = torch.searchsorted(boundaries, noise.contiguous())
        return torch.stack([self.means.gather(-1, picked), self.variances.gather(-1, picked)], -2)
