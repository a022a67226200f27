"""The energy distance between Gaussian mixtures in closed form, and between samples."""

import math

import torch
from torch import Tensor

from gmac_dist.rl.mixture import GaussianMixture


def energy_distance(p: GaussianMixture, q: GaussianMixture) -> Tensor:  # [...]
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|, which is twice the squared Cramer distance."""
    return energy_loss(p, q) - mean_distance(q, q)


def energy_loss(prediction: GaussianMixture, target: GaussianMixture) -> Tensor:  # [...]
    """The energy distance without the target's own term, which costs M^2 and trains nothing."""
    # The mean distance is linear in the weights, so one table of pairs serves both terms.
    own = prediction._replace(weights=-prediction.weights)
    others = target._replace(weights=2 * target.weights)
    both = GaussianMixture(*(torch.cat(parts, -1) for parts in zip(own, others, strict=True)))
    return mean_distance(prediction, both)


def mean_distance(p: GaussianMixture, q: GaussianMixture) -> Tensor:  # [...]
    """E|X - Y|. For each pair of components X - Y is normal, so that is a folded normal's mean."""
    gaps = p.means.unsqueeze(-1) - q.means.unsqueeze(-2)  # [..., K, M]
    widths = (_twice(p.variances).unsqueeze(-1) + _twice(q.variances).unsqueeze(-2)).sqrt()
    # The terms that z would add to the gradient cancel, so holding it fixed is exact.
    with torch.no_grad():
        z = (gaps / widths).clamp_(-6, 6)  # Beyond, nothing changes and exp slows down.
        signs, bells = z.erf(), z.square_().neg_().exp_().div_(math.sqrt(math.pi))
    distances = torch.addcmul(gaps * signs, widths, bells)
    return ((distances * q.weights.unsqueeze(-2)).sum(-1) * p.weights).sum(-1)


def sample_energy_loss(prediction: Tensor, target: Tensor) -> Tensor:  # [..., M] -> [...]
    """An unbiased estimate of `energy_loss` from M pairs of independent samples, not all M^2."""
    return (2 * (prediction - target).abs() - (prediction - prediction.roll(1, -1)).abs()).mean(-1)


def _twice(variances: Tensor) -> Tensor:
    """Never quite zero, so that point masses can be compared too."""
    return 2 * variances + 1e-20
