"""The networks that turn an observation into features for the heads."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from gmac_dist.envs.observations import Layout

_VECTOR_BRANCH = (128, 128)
_GRID_CHANNELS, _GRID_FEATURES = 16, 128
_LEAST_UNPADDED = 7  # A smaller grid would lose too many of its cells.


def orthogonal[Layer: (nn.Linear, nn.Conv2d)](layer: Layer, gain: float = math.sqrt(2)) -> Layer:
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
        super().__init__(Permute(0, 3, 1, 2), *layers, Permute(0, 2, 3, 1), nn.Flatten())
        self.extend([dense, nn.ReLU(True)])
        self.to(memory_format=torch.channels_last)


class ResidualTorso(nn.Sequential):
    """IMPALA's deep network (Espeholt et al. 2018), on [N, height, width, channels] images."""

    def __init__(self, shape: tuple[int, ...], features: int) -> None:
        *sides, channels = shape
        super().__init__(Permute(0, 3, 1, 2))
        for width in (16, 32, 32):
            widen = orthogonal(nn.Conv2d(channels, width, 3, padding=1), gain=1)
            self.extend([widen, nn.MaxPool2d(3, 2, 1), Residual(width), Residual(width)])
            sides, channels = [(side + 1) // 2 for side in sides], width
        dense = orthogonal(nn.Linear(math.prod(sides) * channels, features))
        self.extend([nn.ReLU(), Permute(0, 2, 3, 1), nn.Flatten(), dense, nn.ReLU(True)])
        self.to(memory_format=torch.channels_last)


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        # With a full gain, each of the six blocks would double the variance.
        super().__init__(nn.ReLU(), orthogonal(first), nn.ReLU(True), orthogonal(second, gain=0.5))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class DenseTorso(nn.Sequential):
    def __init__(self, shape: tuple[int, ...], *widths: int) -> None:
        super().__init__(nn.Flatten())
        for inputs, outputs in pairwise((math.prod(shape), *widths)):
            self.extend([orthogonal(nn.Linear(inputs, outputs)), nn.Tanh()])


class GridTorso(nn.Sequential):
    """Two small convolutions and a dense layer, on [N, height, width, channels] grids."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        *sides, channels = shape
        super().__init__(Permute(0, 3, 1, 2))
        for padding in (1, int(min(sides) < _LEAST_UNPADDED)):
            convolution = nn.Conv2d(channels, _GRID_CHANNELS, 3, padding=padding)
            self.extend([orthogonal(convolution, gain=1), nn.ReLU(True)])
            sides, channels = [side - 2 + 2 * padding for side in sides], _GRID_CHANNELS
        dense = orthogonal(nn.Linear(math.prod(sides) * channels, _GRID_FEATURES))
        self.extend([Permute(0, 2, 3, 1), nn.Flatten(), dense, nn.LayerNorm(_GRID_FEATURES)])
        self.append(nn.ReLU(True)).to(memory_format=torch.channels_last)


class Permute(nn.Module):
    """Relabels axes without moving data: memory stays channels-last throughout."""

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(self.axes)


class Branches(nn.Module):
    """A torso for each image and grid of an observation and one for the rest, side by side."""

    def __init__(self, layout: Layout, image_torso: Callable[[tuple[int, ...]], nn.Module]) -> None:
        super().__init__()
        self._layout = layout
        self.grids = nn.ModuleList(GridTorso(grid.shape) for grid in layout.grids)
        self.images = nn.ModuleList(image_torso(image.shape) for image in layout.images)
        self.vector = DenseTorso((size,), *_VECTOR_BRANCH) if (size := layout.plain_size) else None

    def forward(self, inputs: Tensor) -> Tensor:
        torsos = [*self.grids, *self.images]
        parts = split_leaves(inputs, self._layout)[-len(torsos) :]
        features = [torso(part) for torso, part in zip(torsos, parts, strict=True)]
        if self.vector:
            features.append(self.vector(inputs[:, : self._layout.plain_size]))
        return torch.cat(features, 1) if len(features) > 1 else features[0]


class TwinTorsos(nn.Module):
    """Separate networks for actor and critic, with their features side by side."""

    def __init__(self, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.actor(inputs), self.critic(inputs)], 1)


def split_leaves(inputs: Tensor, layout: Layout) -> list[Tensor]:
    parts = inputs.flatten(1).split([leaf.size for leaf in layout.leaves], 1)
    return [part.unflatten(1, leaf.shape) for part, leaf in zip(parts, layout.leaves, strict=True)]


_ON_IMAGES: dict[str, tuple[Callable[..., nn.Module], int]] = {
    "nature": (partial(ConvTorso, last_channels=64), 512),
    "gmac": (partial(ConvTorso, last_channels=32), 256),
    "impala": (ResidualTorso, 256),
}
_ON_VECTORS = {"gmac": (256, 256, 512), "mlp": (128, 128)}


def is_convolutional(network: str, layout: Layout) -> bool:
    return bool(layout.images or layout.grids) and network in _ON_IMAGES


def build_torso(network: str, layout: Layout) -> tuple[nn.Module, int]:
    """The named torso, and the number of features that it gives."""
    if not is_convolutional(network, layout):
        return DenseTorso(layout.input_shape, *_ON_VECTORS[network]), _ON_VECTORS[network][-1]
    kind, features = _ON_IMAGES[network]
    if layout.lone_image:
        return kind(layout.input_shape, features=features), features
    total = features * len(layout.images) + _GRID_FEATURES * len(layout.grids)
    total += _VECTOR_BRANCH[-1] * bool(layout.plain_size)
    return Branches(layout, partial(kind, features=features)), total
