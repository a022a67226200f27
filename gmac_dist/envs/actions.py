"""From the policy's flat samples to an environment's actions, however nested."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, flatdim

from gmac_dist.errors import BadValueError, RefusedError

_UNBOUNDED = 1e18  # Many environments write the dtype's maximum for "no bound".
Path = tuple[str | int, ...]


@dataclass(frozen=True)
class ActionLeaf:
    """An array within an action, or the whole of a plain one."""

    path: Path
    space: Space

    @cached_property
    def choices(self) -> list[int]:
        """How many values each of its discrete entries has. A Box has none."""
        if isinstance(self.space, Discrete):
            return [int(self.space.n)]
        if isinstance(self.space, MultiBinary):
            return [2] * flatdim(self.space)
        return self.space.nvec.ravel().tolist() if isinstance(self.space, MultiDiscrete) else []

    @property
    def size(self) -> int:
        return len(self.choices) or flatdim(self.space)

    @cached_property
    def frame(self) -> tuple[np.ndarray, np.ndarray]:
        """Where a policy output of 0 lands, and how far one unit moves it, per dimension."""
        assert isinstance(self.space, Box)
        low, high = np.clip([self.space.low, self.space.high], -np.inf, np.inf, dtype=np.float64)
        bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        nearest_to_zero = np.clip(0, low, high)
        low = np.where(bounded, low, nearest_to_zero - 1)
        high = np.where(bounded, high, nearest_to_zero + 1)
        return (high + low) / 2, (high - low) / 2

    def decode(self, samples: np.ndarray) -> np.ndarray:  # [B, ...]
        space = self.space
        samples = samples.reshape(-1, *space.shape or ())
        if not isinstance(space, Box):
            return (samples + getattr(space, "start", 0)).astype(space.dtype)
        centre, radius = self.frame
        placed = centre + radius * samples
        if not np.issubdtype(space.low.dtype, np.floating):
            placed = np.rint(placed)
        return placed.clip(space.low, space.high).astype(space.dtype)


class ActionLayout:
    """A sample holds all discrete choices, counted from 0, and then all continuous numbers.

    A mask holds a flag for each value of each choice, true if the value is allowed.
    """

    def __init__(self, space: Space) -> None:
        self.space, self.nested = space, isinstance(space, Dict | Tuple)
        self.leaves = sorted(_leaves(space, ()), key=lambda leaf: not leaf.choices)
        self.choices = [count for leaf in self.leaves for count in leaf.choices]
        self.dimensions = sum(leaf.size for leaf in self.leaves if not leaf.choices)
        self.shape = () if isinstance(space, Discrete) else (len(self.choices) + self.dimensions,)
        """The shape of one sample."""
        self.mask_size = sum(self.choices)
        self._mask_starts = np.cumsum([0, *self.choices])[:-1]
        self._leaf_starts = np.cumsum([leaf.size for leaf in self.leaves])[:-1]

    def decode(self, samples: np.ndarray) -> Any:  # [B, *shape]
        """A batch of valid actions, as Gymnasium's vector environments take it."""
        if not self.nested:
            return self.leaves[0].decode(samples)
        parts = zip(self.leaves, np.split(samples, self._leaf_starts, 1), strict=True)
        return _nest(self.space, {leaf.path: leaf.decode(part) for leaf, part in parts}.get, ())

    def each(self, actions: Any) -> list[Any]:
        """Decoded actions one by one, as environments take them."""
        return _each(self.space, actions)

    def first_allowed(self, masks: np.ndarray) -> np.ndarray:  # [B, mask_size] -> [B, *shape]
        """Samples that the masks allow. The continuous numbers are zero."""
        samples = np.zeros((len(masks), len(self.choices) + self.dimensions), int)
        for column, (start, count) in enumerate(zip(self._mask_starts, self.choices, strict=True)):
            samples[:, column] = masks[:, start : start + count].argmax(1)
        return samples.reshape(-1, *self.shape)

    def encode_mask(self, mask: Any) -> np.ndarray:  # [mask_size]
        """One action's mask, which is flat, or else nested as `Space.sample` takes it."""
        try:
            flat = mask.ravel() if _holds_numbers(mask) else _flat_mask(self.space, mask)
        except (KeyError, IndexError, TypeError, ValueError):
            flat = None
        if flat is None or len(flat) != self.mask_size or flat.dtype.kind not in "biuf":
            raise BadValueError(
                f"An action mask for {self.space} must hold {self.mask_size} flags, one for each "
                f"value of each discrete part, but it is {mask!r:.80}."
            )
        return flat

    def checked_masks(self, masks: np.ndarray) -> np.ndarray:  # [B, mask_size]
        """As booleans. A part that allows nothing gets its first value, as in `Space.sample`."""
        if ((allowed := masks != 0) != masks).any():
            raise BadValueError(
                "An action mask must hold 1 or True for what is allowed, and 0 or False for the "
                f"rest, but it holds {masks[allowed != masks][0]}."
            )
        possible = np.logical_or.reduceat(allowed, self._mask_starts, 1)
        if not possible.all():
            if not (self.dimensions or possible.any(1).all()):
                raise BadValueError("An action mask allows no action, but the episode goes on.")
            allowed[:, self._mask_starts] |= ~possible
        return allowed


def _holds_numbers(mask: Any) -> bool:
    return isinstance(mask, np.ndarray) and mask.dtype != object


def _flat_mask(space: Space, mask: Any) -> np.ndarray:
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        return np.concatenate([_flat_mask(part, mask.get(key)) for key, part in space.items()])
    if isinstance(space, Tuple) and len(mask) == len(space) and not np.isscalar(mask[0]):
        return np.concatenate(list(map(_flat_mask, space.spaces, mask)))
    if mask is None and space.shape is not None:  # A part without a mask allows everything.
        return np.ones(sum(ActionLeaf((), space).choices), bool)
    if isinstance(mask, list | tuple) and not np.isscalar(mask[0]):
        return np.concatenate([_flat_mask(Space(), part) for part in mask])
    return np.ravel(mask)


def _each(space: Space, actions: Any) -> list[Any]:
    if isinstance(space, Discrete):
        return actions.tolist()
    if isinstance(space, Tuple):
        return list(zip(*map(_each, space.spaces, actions), strict=True))
    if isinstance(space, Dict):
        rows = zip(*(_each(part, actions[key]) for key, part in space.items()), strict=True)
        return [dict(zip(space.keys(), row, strict=True)) for row in rows]
    return [np.asarray(row) for row in actions]


def _nest(space: Space, value_at: Callable[[Path], Any], path: Path) -> Any:
    if isinstance(space, Dict):
        return {key: _nest(part, value_at, (*path, key)) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_nest(part, value_at, (*path, i)) for i, part in enumerate(space.spaces))
    return value_at(path)


def _leaves(space: Space, path: Path) -> Iterator[ActionLeaf]:
    if isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        yield ActionLeaf(path, space)
    elif isinstance(space, Dict | Tuple) and len(space):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _leaves(part, (*path, key))
    else:
        raise RefusedError(
            "Actions must be Discrete, MultiDiscrete, MultiBinary or Box, or a Dict or Tuple of "
            f"those, not {space}."
        )
