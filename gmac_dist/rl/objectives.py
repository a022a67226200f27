"""Policy objectives, as losses per sample."""

import torch
from torch import Tensor
from torch.nn import functional


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """The A2C and A3C objective (Mnih et al. 2016), and on V-trace advantages IMPALA's."""
    return -log_probs * advantages


def clipped_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The PPO objective (Schulman et al. 2017)."""
    costs = -advantages
    losses, floors = ratios * costs, ratios.detach().clamp(1 - clip, 1 + clip).mul_(costs)
    return torch.where(losses < floors, floors, losses)


def standardize(advantages: Tensor) -> Tensor:
    return functional.layer_norm(advantages, advantages.shape, eps=1e-12)
