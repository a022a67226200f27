"""Policy objectives. Each gives its loss per sample, and that loss's slope in the log-probability.

With the slope at hand, autograd need not trace the objective, which tells on small networks.
"""

import torch
from torch import Tensor
from torch.nn import functional


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
    """REINFORCE's and A3C's (Mnih et al. 2016), and on V-trace advantages IMPALA's."""
    return log_probs * (costs := -advantages), costs


def clipped_loss(ratios: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """PPO's (Schulman et al. 2017)."""
    costs = -advantages
    losses, floors = ratios * costs, ratios.clamp(1 - clip, 1 + clip) * costs
    return torch.maximum(losses, floors), losses.masked_fill_(losses < floors, 0)


def standardize(advantages: Tensor) -> Tensor:
    return functional.layer_norm(advantages, advantages.shape, eps=1e-12)
