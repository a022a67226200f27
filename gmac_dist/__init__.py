"""Fast actor-learner reinforcement learning on Ray, with GMAC's Gaussian-mixture critic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gmac_dist.errors import GmacError, RefusedError, TrainingError

if TYPE_CHECKING:
    from gmac_dist.agent.critics.base import Critic, Experience, sr_lambda_targets
    from gmac_dist.agent.policy import Policy
    from gmac_dist.config.settings import Settings
    from gmac_dist.driver.evaluate import evaluate
    from gmac_dist.driver.export import export
    from gmac_dist.driver.resume import resume
    from gmac_dist.driver.saved import load
    from gmac_dist.driver.saved_game import load_agent
    from gmac_dist.driver.selfplay import self_play
    from gmac_dist.driver.train import train
    from gmac_dist.experiments.compare import compare
    from gmac_dist.rl.mixture import GaussianMixture
    from gmac_dist.runs.run import Run
    from gmac_dist.selfplay.agent import GameAgent

__all__ = [
    "Critic",
    "Experience",
    "GameAgent",
    "GaussianMixture",
    "GmacError",
    "Policy",
    "RefusedError",
    "Run",
    "Settings",
    "TrainingError",
    "compare",
    "evaluate",
    "export",
    "load",
    "load_agent",
    "resume",
    "self_play",
    "sr_lambda_targets",
    "train",
]

# Imported on first use, so that `gmac --help` needs no Torch and `load` needs no Ray.
_HOMES = {
    "Critic": "agent.critics.base",
    "Experience": "agent.critics.base",
    "GameAgent": "selfplay.agent",
    "GaussianMixture": "rl.mixture",
    "Policy": "agent.policy",
    "Run": "runs.run",
    "Settings": "config.settings",
    "compare": "experiments.compare",
    "evaluate": "driver.evaluate",
    "export": "driver.export",
    "load": "driver.saved",
    "load_agent": "driver.saved_game",
    "resume": "driver.resume",
    "self_play": "driver.selfplay",
    "sr_lambda_targets": "agent.critics.base",
    "train": "driver.train",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
