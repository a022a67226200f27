"""From an environment's observations, however nested, to one array for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from gmac_dist.errors import BadValueError, RefusedError

_SMALLEST_IMAGE = 36  # What the three convolutions need.
_SMALLEST_GRID = 3
_PIXEL_RANGES = ((0, 255), (0, 1), (-1, 1))


@dataclass(frozen=True)
class Leaf:
    """An array within an observation, or the whole of a plain one."""

    path: tuple[str | int, ...]
    space: Space
    image_kinds: str = "all"  # As the setting.
    grids: bool = False  # As the setting.

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "observation"

    @cached_property
    def pixel_range(self) -> tuple[int, int] | None:
        """Black and white, if the leaf is an image or a stack of images."""
        space, plain_only = self.space, self.image_kinds == "uint8"
        if not isinstance(space, Box) or not 2 <= len(space.shape) <= (3 if plain_only else 5):
            return None
        if min(space.shape[axis] for axis in self._image_axes[:2]) < _SMALLEST_IMAGE:
            return None
        if space.dtype == np.uint8:
            return 0, 255
        for low, high in () if plain_only else _PIXEL_RANGES[: 1 if self.is_integer else None]:
            if (space.low == low).all() and (space.high == high).all():
                return low, high
        return None

    @cached_property
    def is_image(self) -> bool:
        return self.pixel_range is not None

    @cached_property
    def is_grid(self) -> bool:
        """Whether it is a board or map that is too small for an image.

        A plain table of floats is more often a list of objects, or a stack of vectors.
        """
        shape = self.space.shape or ()
        if not self.grids or not isinstance(self.space, Box | MultiBinary) or self.is_image:
            return False
        if not (2 if self.is_integer else 3) <= len(shape) <= 4:
            return False
        sides = [shape[axis] for axis in self._grid_axes[:2]]
        return min(sides) >= _SMALLEST_GRID and math.prod(sides) <= _SMALLEST_IMAGE**2

    @cached_property
    def is_integer(self) -> bool:
        return not np.issubdtype(self.space.dtype, np.floating)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The axes of an image or grid: height, width, and then those that make up its channels."""
        return self._grid_axes if self.is_grid else self._image_axes

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Encoded: height, width and channels of an image or grid, or the length of a vector."""
        if not (self.is_image or self.is_grid):
            return (spaces.flatdim(self.space),)
        height, width, *channels = ((self.space.shape or ())[axis] for axis in self.axes)
        return height, width, math.prod(channels)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def within(self, observation: Any) -> np.ndarray:
        try:
            value = reduce(getitem, self.path, observation)
        except (KeyError, IndexError, TypeError):
            raise BadValueError(f"The observation has no part {self.name}.") from None
        try:
            if (array := np.asarray(value)).dtype.kind in "biuf":
                return array
        except (TypeError, ValueError, RuntimeError):
            pass
        raise BadValueError(f"Expected {self.name} to hold numbers, but got {value!r:.80}.")

    def check(self, value: np.ndarray) -> None:
        """Refuse what would be misread. A vector's bounds are not checked, as nothing uses them."""
        space = self.space
        if value.shape != space.shape and not value.size == math.prod(space.shape or ()) == 1:
            raise BadValueError(
                f"Expected {self.name} of shape {space.shape}, but got shape {value.shape}."
            )
        if self.pixel_range:
            self._check_pixels(value, *self.pixel_range)
        elif self.is_integer and value.dtype.kind == "f" and (value != value.round()).any():
            raise BadValueError(
                f"Expected {self.name} to hold whole numbers, as its space is {space}, but got "
                f"{value[value != value.round()][0]}."
            )
        elif not isinstance(space, Box):
            whole = value.astype(space.dtype).reshape(space.shape or ())
            if not space.contains(whole) or (whole != value).any():
                raise BadValueError(f"Expected {self.name} within {space}, but got {value}.")

    def encode(self, value: np.ndarray) -> np.ndarray:
        """Pixels run from 0 to 255, whatever their space."""
        if self.pixel_range:
            low, high = self.pixel_range
            image = value.transpose(self.axes).reshape(self.shape)
            return image if self.is_integer else (image.astype("f4") - low) * (255 / (high - low))
        if self.is_grid:
            return value.transpose(self.axes).ravel()
        if isinstance(self.space, Box):
            return value.ravel()
        whole = value.astype(self.space.dtype).reshape(self.space.shape or ())
        return np.asarray(spaces.flatten(self.space, whole))

    @cached_property
    def _image_axes(self) -> tuple[int, ...]:
        shape = self.space.shape or ()
        if len(shape) == 3:
            first = int(shape[0] < shape[2])
        else:
            first = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
        return _sides_first(first, len(shape))

    @cached_property
    def _grid_axes(self) -> tuple[int, ...]:
        """A grid may have more channels than rows, but it is usually square."""
        shape = self.space.shape or ()
        for first, (height, width) in enumerate(pairwise(shape)):
            if height == width >= _SMALLEST_GRID:
                return _sides_first(first, len(shape))
        return self._image_axes

    def _check_pixels(self, image: np.ndarray, low: int, high: int) -> None:
        if self.is_integer and image.dtype.kind not in "iu":
            raise BadValueError(
                f"Images must be integers from 0 to 255, not {image.dtype}, as the space of "
                f"{self.name} is {self.space.dtype}. Leave the pixels as they are, or declare a "
                "float32 space from 0 to 1."
            )
        if image.dtype == np.uint8 and high == 255:
            return
        slack = 0 if self.is_integer else high - low  # Resizing may overshoot.
        if image.min() < low - slack or image.max() > high + slack:
            raise BadValueError(
                f"Expected the pixels of {self.name} from {low} to {high}, but got "
                f"{image.min()} to {image.max()}."
            )


class Layout:
    """A lone image stays an image, and anything else is one flat array: the vector, then images.

    The array is uint8 if there are images and all hold integers, and otherwise float32. In a uint8
    array, the vector is `packed` as the bytes of its float32 numbers. Grids are the vector's end.
    """

    def __init__(self, space: Space, image_kinds: str = "all", grids: bool = False) -> None:
        self.space, self.nested = space, isinstance(space, spaces.Dict | spaces.Tuple)
        leaves = (Leaf(path, part, image_kinds, grids) for path, part in _leaves(space, ()))
        self.leaves = sorted(leaves, key=lambda leaf: (leaf.is_image, leaf.is_grid))
        self.grids = [leaf for leaf in self.leaves if leaf.is_grid]
        self.images = [leaf for leaf in self.leaves if leaf.is_image]
        self.vectors = [leaf for leaf in self.leaves if not leaf.is_image]
        self.vector_size = sum(leaf.size for leaf in self.vectors)
        self.plain_size = self.vector_size - sum(leaf.size for leaf in self.grids)
        self.lone_image = self.images == self.leaves[:1] == self.leaves
        in_bytes = bool(self.images) and all(image.is_integer for image in self.images)
        self.packed = in_bytes and not self.lone_image
        self.dtype = np.dtype(np.uint8 if in_bytes else np.float32)
        size = sum(leaf.size for leaf in self.leaves)
        self.input_shape = self.images[0].shape if self.lone_image else (size,)
        """The shape of the network's input."""
        self.shape = (size + 3 * self.vector_size,) if self.packed else self.input_shape
        """The shape of the array that is stored."""
        flat = isinstance(space, Box) and len(space.shape) == 1
        self._flat_dtype = space.dtype if flat else None

    def encode(self, observation: Any) -> np.ndarray:
        """One observation, checked. The result has the layout's dtype only if it is packed."""
        if (
            type(observation) is np.ndarray
            and observation.dtype is self._flat_dtype
            and observation.shape == self.shape
        ):
            return observation
        return self.join(self.parts(observation))

    def encode_batch(self, observations: Any) -> np.ndarray:  # [B, *shape]
        """A batch as Gymnasium's vector environments give it, checked and encoded."""
        values = self.parts(observations)
        if values[0].dtype is self._flat_dtype and values[0].shape[1:] == self.shape:
            return values[0].astype(self.dtype)
        if not values[0].ndim or {value.shape[:1] for value in values} != {values[0].shape[:1]}:
            raise BadValueError("The parts of the observation are batches of different sizes.")
        rows = zip(*values, strict=True)
        return np.array([self.join(list(map(np.asarray, row))) for row in rows], self.dtype)

    def parts(self, observation: Any) -> list[np.ndarray]:
        """The arrays of one observation or of a batch, in the order of `leaves`."""
        values = [leaf.within(observation) for leaf in self.leaves]
        if self.nested:
            _check_lengths(self.space, observation)
        return values

    def check(self, observation: Any) -> None:
        for leaf, value in zip(self.leaves, self.parts(observation), strict=True):
            leaf.check(value)
            require_finite("observation", value)

    def join(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The `parts` of one observation, checked and encoded."""
        parts = []
        for leaf, value in zip(self.leaves, values, strict=True):
            leaf.check(value)
            parts.append(leaf.encode(value))
        if self.packed:
            kinds = (np.uint8 if leaf.is_image else np.float32 for leaf in self.leaves)
            parts = [p.astype(k).ravel().view(np.uint8) for p, k in zip(parts, kinds, strict=True)]
        return np.concatenate(parts, axis=None) if len(parts) > 1 else parts[0]

    def require_finite(self, encoded: np.ndarray) -> None:
        """Checks a whole batch at once, which is quicker than checking in `encode`."""
        require_finite("observation", self.vector_of(encoded) if self.packed else encoded)

    def vector_of(self, encoded: np.ndarray) -> np.ndarray:  # [..., *shape] -> [..., vector_size]
        if not self.packed:
            return encoded[..., : self.vector_size]
        return encoded[..., : 4 * self.vector_size].copy().view(np.float32)

    def pixels_of(self, encoded: np.ndarray) -> np.ndarray:  # [..., *shape] -> [..., pixels]
        return encoded[..., self.vector_size * (4 if self.packed else 1) :]

    def describe(self) -> str:
        kinds = {"an image": self.images, "a grid": self.grids}
        parts = [
            f"{kind} of {' x '.join(map(str, leaf.shape))}"
            for kind, leaves in kinds.items()
            for leaf in leaves
        ]
        return " and ".join(parts + [f"a vector of {self.plain_size:,}"] * bool(self.plain_size))


def _sides_first(first: int, axes: int) -> tuple[int, ...]:
    return first, first + 1, *range(first), *range(first + 2, axes)


def require_finite(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        raise BadValueError(f"Got a non-finite {name}: {values[~finite][0]}.")


def _check_lengths(space: Space, value: Any) -> None:
    """A Dict may have keys that its space leaves out, but a longer Tuple may be misaligned."""
    if isinstance(space, spaces.Tuple) and len(value) != len(space):
        raise BadValueError(f"Expected a tuple of {len(space)} parts, but got {len(value)}.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            _check_lengths(space[key], value[key])  # type: ignore[index]


def _leaves(
    space: Space, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], Space]]:
    if isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        yield path, space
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
