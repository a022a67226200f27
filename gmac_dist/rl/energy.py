"""The energy distance between Gaussian mixtures in closed form, and between samples."""

import math
from typing import Any

import torch
from torch import Tensor

from gmac_dist.rl.mixture import GaussianMixture


def energy_distance(p: GaussianMixture, q: GaussianMixture) -> Tensor:  # [...]
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|, which is twice the squared Cramer distance."""
    return energy_loss(p, q) - _mean_gap(q, q)


def energy_loss(prediction: GaussianMixture, target: GaussianMixture) -> Tensor:  # [...]
    """The energy distance without the target's own term, which costs M^2 and has no gradient."""
    return 2 * _mean_gap(prediction, target) - _mean_gap(prediction, prediction)


def sample_energy_loss(prediction: Tensor, target: Tensor) -> Tensor:  # [..., M] -> [...]
    """An unbiased estimate of `energy_loss` from M pairs of independent samples, not all M^2."""
    return (2 * (prediction - target).abs() - (prediction - prediction.roll(1, -1)).abs()).mean(-1)


def _mean_gap(p: GaussianMixture, q: GaussianMixture) -> Tensor:
    """E|X - Y| for independent X ~ p and Y ~ q."""
    gaps = _FoldedNormalMean.apply(
        p.means.unsqueeze(-1) - q.means.unsqueeze(-2),
        p.variances.unsqueeze(-1) + q.variances.unsqueeze(-2),
    )
    return ((gaps * q.weights.unsqueeze(-2)).sum(-1) * p.weights).sum(-1)


class _FoldedNormalMean(torch.autograd.Function):
    """E|N(mean, variance)|. Both derivatives fall out of the forward pass, so they are kept."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, variance: Tensor) -> Tensor:
        width = (2 * variance).clamp_(min=1e-30).sqrt_()
        # Beyond 6 nothing changes, even in float64, and exp would slow down on denormals.
        z = (mean / width).clamp_(-6, 6)
        sign = z.erf()
        bump = z.square_().neg_().exp_().div_(math.sqrt(math.pi))
        ctx.save_for_backward(sign, bump / width)
        return torch.addcmul(mean * sign, width, bump)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        by_mean, by_variance = ctx.saved_tensors
        return upstream * by_mean, upstream * by_variance
