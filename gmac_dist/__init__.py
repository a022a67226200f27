"""Fast actor-learner reinforcement learning on Ray, with GMAC's Gaussian-mixture critic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gmac_dist.errors import GmacError, RefusedError, TrainingError

if TYPE_CHECKING:
    from gmac_dist.agent.policy import Policy
    from gmac_dist.driver.resume import resume
    from gmac_dist.driver.saved import evaluate, load
    from gmac_dist.driver.session import Run
    from gmac_dist.driver.train import train

__all__ = [
    "GmacError",
    "Policy",
    "RefusedError",
    "Run",
    "TrainingError",
    "evaluate",
    "load",
    "resume",
    "train",
]

# Imported on first use, so that `gmac --help` needs no Torch and `load` needs no Ray.
_HOMES = {
    "Policy": "agent.policy",
    "Run": "driver.session",
    "evaluate": "driver.saved",
    "load": "driver.saved",
    "resume": "driver.resume",
    "train": "driver.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
