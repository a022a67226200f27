"""Translation between an environment's spaces and the network's inputs and outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space, flatdim, flatten

from gmac_dist.errors import RefusedError

_SMALLEST_IMAGE = 36  # What the three convolutions need.
_UNBOUNDED = 1e18  # Many environments write the dtype's maximum for "no bound".


@dataclass(frozen=True)
class Spaces:
    observation: Space
    action: Space

    def __post_init__(self) -> None:
        if not isinstance(self.observation, Box | Discrete | MultiBinary | MultiDiscrete):
            raise RefusedError(
                f"Observations must be arrays or discrete, not {self.observation}. "
                "Gymnasium's FlattenObservation wrapper makes an array of them."
            )
        if not isinstance(self.action, Box | Discrete):
            raise RefusedError(f"Actions must be Discrete or Box, not {self.action}.")

    @cached_property
    def images(self) -> bool:
        space = self.observation
        if not isinstance(space, Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 3):
            return False
        return min(_channels_last(space.low).shape[:2]) >= _SMALLEST_IMAGE

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        """Height, width and channels of a uint8 image, or the length of a float32 vector."""
        if self.images:
            return _channels_last(np.empty(self.observation.shape or ())).shape
        return (flatdim(self.observation),)

    @property
    def input_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.images else np.float32)

    def encode(self, observation: Any) -> np.ndarray:
        """One observation as the network's input, up to its dtype."""
        if self.images:
            return _channels_last(np.asarray(observation))
        if isinstance(self.observation, Box):
            return np.ravel(observation)
        # One-hot encoding would wrap a value below the range round to the top.
        if not self.observation.contains(np.asarray(observation, self.observation.dtype)):
            raise ValueError(f"The observation {observation} is outside {self.observation}.")
        return np.asarray(flatten(self.observation, observation))

    def decode(self, actions: np.ndarray) -> np.ndarray:  # [B, ...]
        """The policy's samples as members of the action space."""
        space = self.action
        if isinstance(space, Discrete):
            return actions + space.start
        assert isinstance(space, Box)
        centre, radius = self._action_frame
        placed = centre + radius * actions.reshape(-1, *space.shape)
        if not np.issubdtype(space.low.dtype, np.floating):
            placed = np.rint(placed)
        return placed.clip(space.low, space.high).astype(space.dtype)

    def each(self, actions: np.ndarray) -> list[Any]:
        """Decoded actions one by one, as environments take them."""
        if isinstance(self.action, Discrete):
            return actions.tolist()
        return [np.asarray(row) for row in actions]

    @cached_property
    def _action_frame(self) -> tuple[np.ndarray, np.ndarray]:
        """Where a policy output of 0 lands, and how far one unit moves it, per dimension."""
        assert isinstance(self.action, Box)
        low, high = np.clip([self.action.low, self.action.high], -np.inf, np.inf, dtype=np.float64)
        bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        nearest_to_zero = np.clip(0, low, high)
        low = np.where(bounded, low, nearest_to_zero - 1)
        high = np.where(bounded, high, nearest_to_zero + 1)
        return (high + low) / 2, (high - low) / 2

    def to_json(self) -> dict[str, Any]:
        return {"observation": _describe(self.observation), "action": _describe(self.action)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(_rebuild(stored["observation"]), _rebuild(stored["action"]))


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    return image.transpose(1, 2, 0) if image.shape[0] < image.shape[2] else image


def _describe(space: Space) -> dict[str, Any]:
    fields: dict[str, Any] = {"shape": space.shape, "dtype": str(space.dtype)}
    if isinstance(space, Box):
        for name, bound in (("low", space.low), ("high", space.high)):
            fields[name] = bound.flat[0].item() if np.unique(bound).size == 1 else bound.tolist()
        return fields | {"type": "Box"}
    if isinstance(space, Discrete):
        return fields | {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        counts = {"n": space.nvec.tolist(), "start": space.start.tolist()}
        return fields | {"type": "MultiDiscrete"} | counts
    assert isinstance(space, MultiBinary)
    return fields | {"type": "MultiBinary", "n": space.n}


def _rebuild(fields: dict[str, Any]) -> Space:
    shape, dtype = tuple(fields["shape"]), np.dtype(fields["dtype"]).type
    match fields["type"]:
        case "Box":
            low, high = (np.full(shape, fields[name], dtype) for name in ("low", "high"))
            return Box(low, high, shape, dtype)
        case "Discrete":
            return Discrete(fields["n"], start=fields["start"])
        case "MultiDiscrete":
            return MultiDiscrete(fields["n"], dtype, start=fields["start"])
        case _:
            return MultiBinary(fields["n"])
