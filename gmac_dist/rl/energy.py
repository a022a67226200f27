"""The energy distance between Gaussian mixtures in closed form, and between samples."""

import math
from typing import Any

import torch
from torch import Tensor

from gmac_dist.rl.mixture import GaussianMixture

_LOG2_E, _LOG2_ROOT_PI = math.log2(math.e), math.log2(math.pi) / 2


def energy_distance(p: GaussianMixture, q: GaussianMixture) -> Tensor:  # [...]
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|, which is twice the squared Cramer distance."""
    return energy_loss(p, q) - energy_loss(q, q)


def energy_loss(prediction: GaussianMixture, target: GaussianMixture) -> Tensor:  # [...]
    """The energy distance without the target's own term, which costs M^2 and has no gradient.

    Both have the same leading shape. The target is a constant.
    """
    # Components go first, so that every pass runs along the batch, which is long.
    return _EnergyLoss.apply(*(part.movedim(-1, 0) for part in (*prediction, *target)))


def sample_energy_loss(prediction: Tensor, target: Tensor) -> Tensor:  # [..., M] -> [...]
    """An unbiased estimate of `energy_loss` from M pairs of independent samples, not all M^2."""
    return (2 * (prediction - target).abs() - (prediction - prediction.roll(1, -1)).abs()).mean(-1)


class _EnergyLoss(torch.autograd.Function):
    """One table serves both terms: the K predicted components against themselves and the targets.

    A pair's gap is the folded-normal mean. Its derivatives fall out on the way, so they are kept.
    """

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        count = len(parts[0])
        shares, means, variances = map(torch.cat, zip(parts[:3], parts[3:], strict=True))
        weights = shares[:count].clone()
        shares[:count].neg_()

        offsets = means[:count, None] - means  # [K, K + M, ...]
        doubled = variances.mul_(2).clamp_(min=1e-30)
        sharpness = (doubled[:count, None] + doubled).rsqrt_()
        # Beyond 6 nothing changes, even in float64, and exp would slow down on denormals.
        z = (offsets * sharpness).clamp_(-6, 6)
        signs = z.erf().mul_(shares)
        bumps = torch.addcmul(z.new_full((), -_LOG2_ROOT_PI), z, z, value=-_LOG2_E, out=z)
        bumps.exp2_().mul_(shares)
        gaps = offsets.mul_(signs).addcdiv_(bumps, sharpness)

        # A component stands on both sides of its own term, which doubles that term's gradient.
        by_weight = gaps.sum(1).mul_(2)
        by_mean, by_variance = signs.sum(1), bumps.mul_(sharpness).sum(1)
        ctx.save_for_backward(by_weight, by_mean.mul_(weights), by_variance.mul_(weights))
        return (weights * (by_weight - gaps[:, :count].sum(1))).sum(0)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        by_weight, by_mean, by_variance = ctx.saved_tensors
        twice = upstream + upstream
        return upstream * by_weight, twice * by_mean, twice * by_variance, None, None, None
