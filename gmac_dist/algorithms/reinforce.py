"""REINFORCE (Williams 1992): the policy gradient, on the returns of whole episodes."""

from collections.abc import Iterator
from typing import Any

from gmac_dist.algorithms.a2c import A2C
from gmac_dist.config import Settings


class REINFORCE(A2C):
    """A2C's loss on whole episodes. The advantage is the return minus the critic's baseline.

    With `--critic none` the baseline is zero.
    """

    capturable = True

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """A2C's defaults, with Monte Carlo returns."""
        own = {"envs": 8, "rollout": 32} if images and preset != "paper" else {}
        return super().defaults(preset, images) | own | {"critic_target": "monte-carlo"}

    @classmethod
    def vector_defaults(cls, continuous: bool) -> dict[str, Any]:
        """The same for all actions."""
        return {"envs": 8, "rollout": 16, "lr": 2e-3}

    @classmethod
    def refusals(cls, settings: Settings) -> Iterator[str]:
        """Refuses what A2C does, and any target that bootstraps."""
        yield from super().refusals(settings)
        if not settings.whole_episodes:
            yield (
                "reinforce learns from whole episodes, so its target is monte-carlo, not "
                f"{settings.critic_target}. To bootstrap, use --algo actor-critic or a2c."
            )
