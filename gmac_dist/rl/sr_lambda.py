"""SR(lambda): the distributional lambda-return by sample replacement (Nam, Kim and Park 2021)."""

import torch
from torch import Tensor

from gmac_dist.rl.returns import Transitions


def sr_lambda(
    transitions: Transitions,
    draws: Tensor,  # [T, B, C, M], particles of the state each step led to, before any reset
    noise: Tensor,  # [T, B, M], uniform in (0, 1)
    fallback: tuple[Tensor, Tensor] | None = None,  # draws and noise for each step's own state
) -> Tensor:  # [T, B, C, M]
    """Particles of the lambda-mixture of n-step return distributions, in O(T M).

    A particle is its first C cumulants: a plain sample for C = 1, a Gaussian's mean and variance
    for C = 2. Under z -> r + gamma z the first gains r and the c-th is scaled by gamma^c.

    Off-policy, a backed-up particle gives way to a `fallback` draw with probability 1 - ratio.
    That makes the expected mean the V-trace target.
    """
    rewards, discounts, traces, ratios = transitions
    orders = torch.arange(1, draws.shape[2] + 1, device=draws.device).unsqueeze(-1)
    shifts = rewards[..., None, None] * (orders == 1)
    scales = discounts[..., None, None] ** orders
    kept = (noise < traces.unsqueeze(-1)).unsqueeze(2)
    if ratios is not None:
        assert fallback is not None
        own_draws, own_noise = fallback
        trusted = (own_noise < ratios.unsqueeze(-1)).unsqueeze(2)

    targets, particles = torch.empty_like(draws), draws[-1]
    for t in reversed(range(len(draws))):
        particles = torch.where(kept[t], particles, draws[t])
        particles = torch.addcmul(shifts[t], scales[t], particles, out=targets[t])
        if ratios is not None:
            torch.where(trusted[t], particles, own_draws[t], out=particles)
    return targets
