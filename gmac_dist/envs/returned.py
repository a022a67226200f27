"""Checks what `reset` and `step` return against Gymnasium's API. `Layout` checks observations."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from gmac_dist.errors import BadValueError

OLD_API = (
    "That is the old Gym API, which the wrapper GymV21CompatibilityV0 of the package shimmy "
    "converts."
)
_PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32})
_PLAIN_FLAGS = frozenset({bool, np.bool_})


def seed_spaces(env: gymnasium.Env, seed: int) -> None:
    """Seeds the spaces too, because an environment may call their `sample`."""
    for owner in (env, env.unwrapped):
        for name in ("action_space", "observation_space"):
            if isinstance(space := getattr(owner, name, None), gymnasium.Space):
                space.seed(seed + 1)  # With the environment's own seed, they would draw alike.


def seeded_reset(env: gymnasium.Env, seed: int) -> tuple[Any, Any]:
    """Resets with a seed, and returns the first observation and info."""
    seed_spaces(env, seed)
    return checked_reset(env.reset(seed=seed))


def checked_reset(result: Any) -> tuple[Any, Any]:
    if isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1]):
        return result[0], result[1]
    raise BadValueError(
        f"reset must return the pair (observation, info), but it returned {_kind(result)}. "
        "End it with: return observation, {}"
    )


def checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise BadValueError(
            "step must return (observation, reward, terminated, truncated, info), but it returned "
            f"{_kind(result)}.{f' {OLD_API}' * (isinstance(result, tuple) and len(result) == 4)}"
        ) from None
    plain_flags = type(terminated) in _PLAIN_FLAGS and type(truncated) in _PLAIN_FLAGS
    if plain_flags and type(reward) in _PLAIN_NUMBERS:
        return result
    flags = _flag("terminated", terminated), _flag("truncated", truncated)
    return observation, as_number("reward", reward), *flags, info


def as_number(name: str, value: Any) -> float:
    try:
        number = value.item() if hasattr(value, "item") else np.asarray(value).item()
    except (ValueError, RuntimeError):
        number = None
    if not isinstance(number, Real | Decimal):
        raise BadValueError(f"The {name} must be one number, but it is {value!r:.80}.")
    return float(number)


def _flag(name: str, value: Any) -> bool:
    if value is not None and as_number(f"flag {name}", value) not in (0, 1):
        raise BadValueError(f"The flag {name} must be True or False, but it is {value!r:.80}.")
    return bool(np.any(value) if isinstance(value, list | tuple) else value)


def _is_info(value: Any) -> bool:
    return type(value) is dict or value is None or isinstance(value, Mapping)


def _kind(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{len(value)} values ({', '.join(type(part).__name__ for part in value[:6])})"
    return "None" if value is None else f"one {type(value).__name__}"
