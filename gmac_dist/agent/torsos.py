"""The networks that turn an observation into features for the heads."""

import math
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: _Layer, gain: float = math.sqrt(2)) -> _Layer:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class ConvTorso(nn.Sequential):
    """The three convolutions and dense layer of DQN, on [N, height, width, channels] images."""

    def __init__(self, shape: tuple[int, ...], last_channels: int, features: int) -> None:
        *sides, channels = shape
        layers: list[nn.Module] = []
        for width, kernel, stride in ((32, 8, 4), (64, 4, 2), (last_channels, 3, 1)):
            layers += [orthogonal(nn.Conv2d(channels, width, kernel, stride)), nn.ReLU(True)]
            sides, channels = [(side - kernel) // stride + 1 for side in sides], width
        dense = orthogonal(nn.Linear(math.prod(sides) * channels, features))
        super().__init__(_Permute(0, 3, 1, 2), *layers, _Permute(0, 2, 3, 1), nn.Flatten())
        self.extend([dense, nn.ReLU(True)])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class DenseTorso(nn.Sequential):
    def __init__(self, shape: tuple[int, ...], *widths: int) -> None:
        super().__init__(nn.Flatten())
        for inputs, outputs in pairwise((math.prod(shape), *widths)):
            self.extend([orthogonal(nn.Linear(inputs, outputs)), nn.Tanh()])


class _Permute(nn.Module):
    """Relabels axes without moving data: memory stays channels-last throughout."""

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(self.axes)


def build_torso(network: str, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The named torso for inputs of `shape`, and the number of features that it gives."""
    images = len(shape) == 3
    if network == "nature":
        return ConvTorso(shape, 64, 512), 512
    if network == "gmac":
        return (
            (ConvTorso(shape, 32, 256), 256) if images else (DenseTorso(shape, 256, 256, 512), 512)
        )
    return DenseTorso(shape, 128, 128), 128
