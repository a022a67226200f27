"""Muon (Jordan et al. 2024): momentum, made orthogonal, so that rare features learn as fast."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from gmac_dist.networks.threads import thread_count, thread_map

_MOMENTUM = 0.9
_STEP_SIZE = 0.2  # Root mean square, in units of the learning rate. Adam's is about the same.
_LEAST_BLOCK = 2**15  # Elements that are worth a thread.
# The quintic of Jordan et al. (2024), which trades exactness for speed on small singular values.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


class Muon:
    def __init__(self, flat: Tensor, matrices: Sequence[Tensor]) -> None:
        """`flat` holds the weights, and `matrices` are two-dimensional views of it."""
        self._weights, self._step = flat, torch.zeros_like(flat)
        steps = [self._step.as_strided(m.shape, m.stride(), m.storage_offset()) for m in matrices]
        steps = [step if len(step) <= step.shape[1] else step.T for step in steps]
        # A GPU's time goes to launching kernels, so there all are padded into one batch.
        groups = [steps] if flat.is_cuda else [[step] for step in steps]
        self._groups = [(group, _room_for(group)) for group in groups]

    def step(self, gradient: Tensor, momentum: Tensor, lr: Tensor) -> None:
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        torch.lerp(gradient, momentum, _MOMENTUM, out=self._step)  # Nesterov's look ahead.
        for steps, batch in self._groups:
            for step, padded in zip(steps, batch, strict=True):
                _corner(padded, step).copy_(step)
            for step, padded in zip(steps, orthogonalize(batch), strict=True):
                torch.mul(_corner(padded, step), _STEP_SIZE * math.sqrt(step.shape[1]), out=step)
        self._weights.addcmul_(self._step, lr, value=-1)


def _room_for(matrices: Sequence[Tensor]) -> Tensor:
    rows, columns = map(max, zip(*(matrix.shape for matrix in matrices), strict=True))
    return matrices[0].new_zeros(len(matrices), rows, columns)


def _corner(padded: Tensor, like: Tensor) -> Tensor:
    return padded[: like.shape[0], : like.shape[1]]


def orthogonalize(batch: Tensor) -> Tensor:  # [N, rows, columns], fastest if rows <= columns
    """Keeps the singular vectors, and moves all but the least singular values to about 1.

    Rows and columns of zeros stay so, and change nothing else.
    """
    batch = batch / (torch.linalg.matrix_norm(batch, keepdim=True) + 1e-12)
    count = min(thread_count(), batch.numel() // _LEAST_BLOCK) if batch.is_cpu else 1
    blocks = batch.tensor_split(max(1, count), -1)
    whitening = _inverse_root(reduce(torch.add, thread_map(lambda x: x @ x.mT, blocks)))
    return torch.cat(thread_map(whitening.matmul, blocks), -1)


def _inverse_root(gram: Tensor) -> Tensor:
    """The product of Newton-Schulz's factors, each of which is a polynomial of the Gram matrix.

    Iterating on that small matrix takes half the work of iterating on the wide one.
    """
    factors: list[Tensor] = []
    for _ in range(_ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1].mT
        factors.append(torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC))
        factors[-1].diagonal(dim1=-2, dim2=-1).add_(_LINEAR)
    return reduce(torch.matmul, reversed(factors))
