"""From an environment's observations, however nested, to one array for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from gmac_dist.errors import RefusedError

_SMALLEST_IMAGE = 36  # What the three convolutions need.


@dataclass(frozen=True)
class Leaf:
    """An array within an observation, or the whole of a plain one."""

    path: tuple[str | int, ...]
    space: Space

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "observation"

    @cached_property
    def is_image(self) -> bool:
        space = self.space
        if not isinstance(space, Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 3):
            return False
        return min(_channels_last(space.low).shape[:2]) >= _SMALLEST_IMAGE

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Encoded: height, width and channels of an image, or the length of a vector."""
        if self.is_image:
            return _channels_last(np.empty(self.space.shape or ())).shape
        return (spaces.flatdim(self.space),)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def within(self, observation: Any) -> Any:
        return reduce(getitem, self.path, observation)

    def encode(self, value: Any) -> np.ndarray:
        if self.is_image:
            return _channels_last(np.asarray(value))
        if isinstance(self.space, Box):
            return np.ravel(value)
        # One-hot encoding would wrap a value below the range round to the top.
        if not self.space.contains(value := np.asarray(value, self.space.dtype)):
            raise ValueError(f"The observation {value} is outside {self.space}.")
        return np.asarray(spaces.flatten(self.space, value))


class Layout:
    """A lone image stays a uint8 image, and leaves that are no images make one float32 vector.

    Anything else is `packed`: the bytes of that vector, and then those of each image.
    """

    def __init__(self, space: Space) -> None:
        self.nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.leaves = sorted(_leaves(space, ()), key=lambda leaf: leaf.is_image)
        self.images = [leaf for leaf in self.leaves if leaf.is_image]
        self.vectors = [leaf for leaf in self.leaves if not leaf.is_image]
        self.vector_size = sum(leaf.size for leaf in self.vectors)
        self.packed = bool(self.images) and len(self.leaves) > 1
        self.dtype = np.dtype(np.uint8 if self.images else np.float32)
        size = sum(leaf.size for leaf in self.leaves)
        self.input_shape = self.images[0].shape if self.images and not self.packed else (size,)
        """Of the numbers that the network takes."""
        self.shape = (size + 3 * self.vector_size,) if self.packed else self.input_shape
        """Of the array that is stored."""
        self._flat = isinstance(space, Box) and len(space.shape) == 1

    def encode(self, observation: Any) -> np.ndarray:
        """Up to its dtype, unless it is packed."""
        if self._flat and getattr(observation, "shape", None) == self.shape:
            return observation
        if not self.nested:
            return self.leaves[0].encode(observation)
        return self.join([leaf.within(observation) for leaf in self.leaves])

    def join(self, values: list[Any]) -> np.ndarray:
        parts = list(map(Leaf.encode, self.leaves, values))
        if self.packed:
            kinds = (np.uint8 if leaf.is_image else np.float32 for leaf in self.leaves)
            parts = [p.astype(k).ravel().view(np.uint8) for p, k in zip(parts, kinds, strict=True)]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def vector_of(self, encoded: np.ndarray) -> np.ndarray:  # [..., *shape] -> [..., vector_size]
        if not self.images:
            return encoded
        return encoded[..., : 4 * self.vector_size].copy().view(np.float32)


def _leaves(space: Space, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        yield Leaf(path, space)
    elif isinstance(space, spaces.Dict) and len(space):
        # Equal Dict spaces may list their keys in different orders.
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple) and len(space):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        raise RefusedError(
            f"{Leaf(path, space).name} is a {type(space).__name__} space, but observations must be "
            "arrays or discrete, or a Dict or Tuple of those. A wrapper can drop or encode it."
        )


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    return image.transpose(1, 2, 0) if image.shape[0] < image.shape[2] else image
