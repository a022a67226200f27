"""Translation between an environment's spaces and the network's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

from gmac_dist.envs.actions import ActionLayout
from gmac_dist.envs.masks import MaskSource
from gmac_dist.envs.observations import Layout


@dataclass(frozen=True)
class Spaces:
    observation: Space
    action: Space
    image_kinds: str = field(default="all", compare=False, repr=False)  # As the setting.
    grids: bool = field(default=False, compare=False, repr=False)  # As the setting.
    masks: MaskSource | None = field(default=None, compare=False, repr=False)
    layout: Layout = field(init=False, compare=False, repr=False)
    actions: ActionLayout = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layout", Layout(self.observation, self.image_kinds, self.grids))
        object.__setattr__(self, "actions", ActionLayout(self.action))

    @property
    def images(self) -> bool:
        return bool(self.layout.images)

    @property
    def spatial(self) -> bool:
        """Whether observations hold images or grids, which share their defaults."""
        return bool(self.layout.images or self.layout.grids)

    @property
    def mask_size(self) -> int:
        return self.actions.mask_size if self.masks else 0

    def same_inputs(self, other: "Spaces") -> bool:
        """Whether a network can read both kinds of observations. Their bounds may differ."""
        ours, theirs = (
            [(leaf.path, leaf.shape, leaf.pixel_range, leaf.space.shape) for leaf in layout.leaves]
            for layout in (self.layout, other.layout)
        )
        return ours == theirs

    def stack(self, observations: Sequence[Any]) -> Any:
        """A batch, as Gymnasium's vector environments give it."""
        empty = create_empty_array(self.observation, len(observations))
        return concatenate(self.observation, observations, empty)

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation": describe(self.observation), "action": describe(self.action)}
        return spaces | {"image_kinds": self.image_kinds, "grids": self.grids, "masks": self.masks}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        spaces = rebuild(stored["observation"]), rebuild(stored["action"])
        image_kinds = stored.get("image_kinds", "uint8")
        return cls(*spaces, image_kinds, stored.get("grids", False), stored.get("masks"))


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
