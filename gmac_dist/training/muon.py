"""Muon (Jordan et al. 2024): momentum, made orthogonal, so that rare features learn as fast."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gmac_dist.rl.polar import orthogonalize

_MOMENTUM = 0.9
_STEP_SIZE = 0.2  # Root mean square, in units of the learning rate. Adam's is about the same.


class Muon:
    def __init__(self, flat: Tensor, matrices: Sequence[Tensor], dtype: torch.dtype) -> None:
        """`flat` holds the weights, and `matrices` are two-dimensional views of it."""
        self._weights, self._step = flat, torch.zeros_like(flat)
        steps = [self._step.as_strided(m.shape, m.stride(), m.storage_offset()) for m in matrices]
        steps = [step if len(step) <= step.shape[1] else step.T for step in steps]
        # A GPU's time goes to launching kernels, so there all are padded into one batch.
        groups = [steps] if flat.is_cuda else [[step] for step in steps]
        self._groups = [(group, _room_for(group, dtype)) for group in groups]

    def step(self, gradient: Tensor, momentum: Tensor, lr: Tensor) -> None:
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        torch.lerp(gradient, momentum, _MOMENTUM, out=self._step)  # Nesterov's look ahead.
        for steps, batch in self._groups:
            for step, padded in zip(steps, batch, strict=True):
                _corner(padded, step).copy_(step)
            for step, padded in zip(steps, orthogonalize(batch), strict=True):
                torch.mul(_corner(padded, step), _STEP_SIZE * math.sqrt(step.shape[1]), out=step)
        self._weights.addcmul_(self._step, lr, value=-1)


def _room_for(matrices: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    rows, columns = map(max, zip(*(matrix.shape for matrix in matrices), strict=True))
    return matrices[0].new_zeros(len(matrices), rows, columns, dtype=dtype)


def _corner(padded: Tensor, like: Tensor) -> Tensor:
    return padded[: like.shape[0], : like.shape[1]]
