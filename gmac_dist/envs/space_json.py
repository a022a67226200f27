"""Spaces as JSON, so that a checkpoint opens without its environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple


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
