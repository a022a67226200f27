"""The three places where environments keep their action masks."""

from collections.abc import Mapping
from typing import Any, Literal

import gymnasium

from gmac_dist.errors import BadValueError

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"
MaskSource = Literal["observation", "info", "method"]
MASK_PLACES: dict[MaskSource, str] = {
    "observation": f'observation["{MASK_KEY}"]',
    "info": f'info["{MASK_KEY}"]',
    "method": f"env.{MASK_METHOD}()",
}


def find_mask_source(env: gymnasium.Env, observation: Any, info: Any) -> MaskSource | None:
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return "observation"
    if info and MASK_KEY in info:
        return "info"
    return "method" if env.has_wrapper_attr(MASK_METHOD) else None


def read_mask(source: MaskSource, env: Any, observation: Any, info: Any) -> Any:
    if source == "method":
        return env.get_wrapper_attr(MASK_METHOD)()
    try:
        return (observation if source == "observation" else info)[MASK_KEY]
    except (KeyError, TypeError):
        raise BadValueError(
            f"{MASK_PLACES[source]} is missing. Every reset and every step that does not end the "
            "episode must give it."
        ) from None
