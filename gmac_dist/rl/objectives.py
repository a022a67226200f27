"""Policy objectives, as losses per sample."""

import torch
from torch import Tensor


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """The A2C and A3C objective (Mnih et al. 2016), and on V-trace advantages IMPALA's."""
    return -log_probs * advantages


def clipped_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The PPO objective (Schulman et al. 2017)."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def standardize(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
