"""IMPALA (Espeholt et al. 2018): A2C on stale rollouts, corrected by V-trace."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from gmac_dist.algorithms.a2c import A2C
from gmac_dist.config import Settings
from gmac_dist.rl.returns import Transitions


class IMPALA(A2C):
    """A2C with workers that never wait, and with V-trace to correct for their older weights."""

    capturable = True

    def transitions(self, transitions: Transitions, log_ratios: Tensor) -> Transitions:
        """Adds V-trace's truncated importance ratios, with both of the paper's limits at 1.

        With these ratios, `gae` gives V-trace's advantages, and SR(lambda) gives its targets.
        """
        return transitions._replace(ratios=log_ratios.clamp(max=0).exp())

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """A2C's defaults, with the `async` schedule."""
        return super().defaults(preset, images) | {"schedule": "async"}

    @classmethod
    def refusals(cls, settings: Settings) -> Iterator[str]:
        """Refuses what A2C does, and also gradient workers and critics that V-trace cannot use."""
        yield from super().refusals(settings)
        if settings.send == "gradients":
            yield (
                "impala corrects for old weights with the learner's newer ones, which a gradient "
                "worker does not have. Use --send rollouts, or --algo a3c."
            )
        if (target := settings.critic_target) not in ("lambda", "td"):
            yield f"impala's V-trace corrects lambda and td targets, not {target}. Use --algo a2c."
        if settings.critic in ("q", "q-sa"):
            yield f"V-trace's targets are state values, which {settings.critic} cannot learn."
