"""Gaussian mixtures, the form in which a critic reports the distribution of the return."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

_BISECTIONS = 64


class GaussianMixture(NamedTuple):
    """A batch of mixtures of `K` Gaussians, each the distribution of a return.

    In shapes, `...` stands for the batch's axes.
    """

    weights: Tensor
    """`[..., K]`: the components' probabilities, which sum to one."""
    means: Tensor
    """`[..., K]`: the components' means."""
    variances: Tensor
    """`[..., K]`: the components' variances. Zero gives a point mass."""

    @classmethod
    def from_particles(cls, particles: Tensor) -> Self:  # [..., 2, M]
        """The equal-weight mixture of particles `[..., 2, M]`, each a mean and a variance."""
        means, variances = particles.unbind(-2)
        return cls(torch.full_like(means, 1 / means.shape[-1]), means, variances)

    @classmethod
    def from_samples(cls, samples: Tensor) -> Self:  # [..., M]
        """The mixture with an equal point mass at each of the samples `[..., M]`."""
        return cls.from_particles(torch.stack([samples, torch.zeros_like(samples)], -2))

    @property
    def mean(self) -> Tensor:  # [...]
        """`[...]`: the mean of each mixture."""
        return (self.weights * self.means).sum(-1)

    @property
    def variance(self) -> Tensor:  # [...]
        """`[...]`: the variance of each mixture."""
        offsets = self.means - self.mean.unsqueeze(-1)
        return (self.weights * (self.variances + offsets.square())).sum(-1)

    def cdf(self, values: ArrayLike | Tensor) -> Tensor:  # [...] + values.shape
        """`[..., *values.shape]`: the probability of a return of at most each value."""
        return self._at_each(values, self.mass_up_to)

    def quantile(self, fractions: ArrayLike | Tensor) -> Tensor:  # [...] + fractions.shape
        """The smallest return at which the CDF reaches each fraction.

        Fractions lie strictly between 0 and 1. The shape is `[..., *fractions.shape]`.
        """
        return self._at_each(fractions, self._invert)

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """`[..., count]`: random returns from each mixture."""
        shape = (*self.means.shape[:-1], count)
        means, variances = self.particles(torch.rand(shape, generator=generator)).unbind(-2)
        return means + variances.sqrt() * torch.randn(shape, generator=generator)

    def select(self, rows: int | Tensor) -> "GaussianMixture":
        """The mixtures at these indices of the first axis."""
        return GaussianMixture(*(part[rows] for part in self))

    def scaled(self, factor: Tensor) -> "GaussianMixture":
        """The distribution of the return multiplied by `factor`."""
        return GaussianMixture(self.weights, self.means * factor, self.variances * factor**2)

    def mass_up_to(self, values: Tensor) -> Tensor:  # [..., N]
        """Each mixture's CDF at its own `N` values. Both input and result are `[..., N]`."""
        weights, means, variances = (part.unsqueeze(-2) for part in self)
        gaps = values.unsqueeze(-1) - means
        masses = torch.where(variances > 0, torch.special.ndtr(gaps / variances.sqrt()), gaps >= 0)
        return (weights * masses).sum(-1).clamp(max=1)

    def particles(self, noise: Tensor) -> Tensor:  # [..., M] uniform -> [..., 2, M]
        """Picks `M` components by their weights, from uniform `noise` of shape `[..., M]`.

        Returns their means and variances, `[..., 2, M]`.
        """
        boundaries = self.weights[..., :-1].cumsum(-1)
        picked = torch.searchsorted(boundaries, noise.contiguous())
        return torch.stack([self.means.gather(-1, picked), self.variances.gather(-1, picked)], -2)

    def _at_each(self, points: ArrayLike | Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        batch, tensor = self.means.shape[:-1], torch.as_tensor(points).to(self.means)
        return function(tensor.flatten().expand(*batch, -1)).view(batch + tensor.shape)

    def _invert(self, fractions: Tensor) -> Tensor:
        if not ((fractions > 0) & (fractions < 1)).all():
            raise ValueError("A quantile's fraction must lie strictly between 0 and 1.")
        # The mixture's quantile lies among those of its components.
        scores = torch.special.ndtri(fractions).unsqueeze(-1)
        own = self.means.unsqueeze(-2) + self.variances.sqrt().unsqueeze(-2) * scores
        low, high = own.aminmax(dim=-1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            enough = self.mass_up_to(middle) >= fractions
            low, high = low.where(enough, middle), middle.where(enough, high)
        return high
