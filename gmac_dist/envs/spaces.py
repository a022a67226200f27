"""Translation between an environment's spaces and the network's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, flatdim
from gymnasium.vector.utils import concatenate, create_empty_array

from gmac_dist.envs.observations import Layout
from gmac_dist.errors import RefusedError

_UNBOUNDED = 1e18  # Many environments write the dtype's maximum for "no bound".


@dataclass(frozen=True)
class Spaces:
    observation: Space
    action: Space
    image_kinds: str = field(default="all", compare=False, repr=False)  # As the setting.
    layout: Layout = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layout", Layout(self.observation, self.image_kinds))
        if not isinstance(self.action, Box | Discrete | MultiBinary | MultiDiscrete):
            raise RefusedError(
                f"Actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {self.action}."
            )

    @property
    def images(self) -> bool:
        return bool(self.layout.images)

    @cached_property
    def choices(self) -> np.ndarray | None:
        """How many values each discrete part of an action has. None for a Box."""
        if isinstance(self.action, Discrete):
            return np.array(self.action.n)
        if isinstance(self.action, MultiBinary):
            return np.full(flatdim(self.action), 2)
        return self.action.nvec.ravel() if isinstance(self.action, MultiDiscrete) else None

    def decode(self, actions: np.ndarray) -> np.ndarray:  # [B, ...]
        """Converts the policy's samples into valid actions of the action space."""
        space = self.action
        if isinstance(space, Discrete):
            return actions + space.start
        if not isinstance(space, Box):
            first = space.start if isinstance(space, MultiDiscrete) else 0
            return (actions.reshape(-1, *space.shape or ()) + first).astype(space.dtype)
        centre, radius = self.action_frame
        placed = centre + radius * actions.reshape(-1, *space.shape)
        if not np.issubdtype(space.low.dtype, np.floating):
            placed = np.rint(placed)
        return placed.clip(space.low, space.high).astype(space.dtype)

    def each(self, actions: np.ndarray) -> list[Any]:
        """Decoded actions one by one, as environments take them."""
        if isinstance(self.action, Discrete):
            return actions.tolist()
        return [np.asarray(row) for row in actions]

    def stack(self, observations: Sequence[Any]) -> Any:
        """A batch, as Gymnasium's vector environments give it."""
        empty = create_empty_array(self.observation, len(observations))
        return concatenate(self.observation, observations, empty)

    @cached_property
    def action_frame(self) -> tuple[np.ndarray, np.ndarray]:
        """Where a policy output of 0 lands, and how far one unit moves it, per dimension."""
        assert isinstance(self.action, Box)
        low, high = np.clip([self.action.low, self.action.high], -np.inf, np.inf, dtype=np.float64)
        bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        nearest_to_zero = np.clip(0, low, high)
        low = np.where(bounded, low, nearest_to_zero - 1)
        high = np.where(bounded, high, nearest_to_zero + 1)
        return (high + low) / 2, (high - low) / 2

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation": describe(self.observation), "action": describe(self.action)}
        return spaces | {"image_kinds": self.image_kinds}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        spaces = rebuild(stored["observation"]), rebuild(stored["action"])
        return cls(*spaces, stored.get("image_kinds", "uint8"))


def describe(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "parts": list(map(describe, space.spaces))}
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


def rebuild(fields: dict[str, Any]) -> Space:
    if fields["type"] == "Dict":
        return Dict([(key, rebuild(part)) for key, part in fields["parts"]])
    if fields["type"] == "Tuple":
        return Tuple(map(rebuild, fields["parts"]))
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
