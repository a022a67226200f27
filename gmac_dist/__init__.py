"""Fast actor-learner reinforcement learning on Ray, with GMAC's Gaussian-mixture critic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gmac_dist.errors import GmacError, RefusedError, TrainingError

if TYPE_CHECKING:
    from gmac_dist.algorithms.a2c import A2C, A3C
    from gmac_dist.algorithms.base import Algorithm, Batch, Outputs, Trajectories
    from gmac_dist.algorithms.impala import IMPALA
    from gmac_dist.algorithms.ppo import PPO
    from gmac_dist.algorithms.reinforce import REINFORCE
    from gmac_dist.algorithms.stored import export, load
    from gmac_dist.algorithms.train import train
    from gmac_dist.algorithms.trpo import TRPO
    from gmac_dist.analysis.experiments.compare import compare
    from gmac_dist.config.settings import Settings
    from gmac_dist.networks.critics.base import Critic, Experience, sr_lambda_targets
    from gmac_dist.networks.policy import Policy
    from gmac_dist.rl.mixture import GaussianMixture
    from gmac_dist.rl.returns import gae
    from gmac_dist.run.evaluate import evaluate
    from gmac_dist.run.location import Run
    from gmac_dist.run.resume import resume
    from gmac_dist.selfplay.agent import GameAgent
    from gmac_dist.selfplay.job import self_play
    from gmac_dist.selfplay.stored import load_agent

__all__ = [
    "A2C",
    "A3C",
    "IMPALA",
    "PPO",
    "REINFORCE",
    "TRPO",
    "Algorithm",
    "Batch",
    "Critic",
    "Experience",
    "GameAgent",
    "GaussianMixture",
    "GmacError",
    "Outputs",
    "Policy",
    "RefusedError",
    "Run",
    "Settings",
    "TrainingError",
    "Trajectories",
    "compare",
    "evaluate",
    "export",
    "gae",
    "load",
    "load_agent",
    "resume",
    "self_play",
    "sr_lambda_targets",
    "train",
]

# Imported on first use, so that `gmac --help` needs no Torch and `load` needs no Ray.
_HOMES = {
    "A2C": "algorithms.a2c",
    "A3C": "algorithms.a2c",
    "Algorithm": "algorithms.base",
    "Batch": "algorithms.base",
    "IMPALA": "algorithms.impala",
    "Outputs": "algorithms.base",
    "PPO": "algorithms.ppo",
    "REINFORCE": "algorithms.reinforce",
    "TRPO": "algorithms.trpo",
    "Trajectories": "algorithms.base",
    "Critic": "networks.critics.base",
    "Experience": "networks.critics.base",
    "GameAgent": "selfplay.agent",
    "GaussianMixture": "rl.mixture",
    "Policy": "networks.policy",
    "Run": "run.location",
    "Settings": "config.settings",
    "compare": "analysis.experiments.compare",
    "evaluate": "run.evaluate",
    "export": "algorithms.stored",
    "gae": "rl.returns",
    "load": "algorithms.stored",
    "load_agent": "selfplay.stored",
    "resume": "run.resume",
    "self_play": "selfplay.job",
    "sr_lambda_targets": "networks.critics.base",
    "train": "algorithms.train",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
