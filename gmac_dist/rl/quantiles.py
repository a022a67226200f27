"""Quantile regression."""

import torch
from torch import Tensor
from torch.nn import functional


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
