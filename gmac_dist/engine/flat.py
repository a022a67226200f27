"""A model's tensors as views of one array, so that they are sent and stepped as one."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gmac_dist.networks.network import Network

_ALIGNMENT = 64  # Elements. Fast kernels want aligned operands.


class FlatModel:
    def __init__(self, model: Network) -> None:
        torso = model.torso.named_parameters("torso")
        matrices = {name: p for name, p in torso if p.ndim > 1 and p.stride(0) == p[0].numel()}
        self._parameters = matrices | dict(model.named_parameters())
        tensors = [
            *self._parameters.values(),
            *(b for b in model.buffers() if b.dtype == torch.float32),
        ]
        sizes = (-(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT for tensor in tensors)
        self._offsets = list(accumulate(sizes, initial=0))

        self.values = tensors[0].new_zeros(self._offsets[-1])  # Parameters, then buffers.
        self.parameters = self.values[: self._offsets[len(self._parameters)]]
        self.gradient = torch.zeros_like(self.parameters)
        for tensor, offset in zip(tensors, self._offsets, strict=False):
            tensor.data = _view(self.values, tensor, offset).copy_(tensor.data)
        for name, view in self.by_name(self.gradient).items():
            self._parameters[name].grad = view
        # The torso's weight matrices come first. A convolution has one row per filter.
        self.matrices_end = self._offsets[len(matrices)]
        self.matrices = [
            self.values[offset : offset + matrix.numel()].view(len(matrix), -1)
            for matrix, offset in zip(matrices.values(), self._offsets, strict=False)
        ]
        self.coarse = self.matrices_end if model.torso_dtype == torch.bfloat16 else 0

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """Views, shaped as the parameters, of an array that is laid out as `self.parameters`."""
        named = zip(self._parameters.items(), self._offsets, strict=False)
        return {name: _view(flat, parameter, offset) for (name, parameter), offset in named}

    def load(self, values: np.ndarray) -> None:
        copy_into(self.values, values)


def copy_into(tensor: Tensor, values: np.ndarray) -> None:
    """Arrays from the object store are read-only, so Torch cannot wrap them."""
    if tensor.is_cpu:
        np.copyto(tensor.numpy(), values)
    else:
        tensor.copy_(torch.tensor(values, device=tensor.device))


def _view(flat: Tensor, like: Tensor, offset: int) -> Tensor:
    return flat.as_strided(like.shape, like.stride(), offset)
