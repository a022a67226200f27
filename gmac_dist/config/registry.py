"""The built-in parts by name. They are imported only when used, so that `--help` stays quick."""

import pkgutil
from typing import Any

ALGORITHM = "algorithms.base:Algorithm"
ALGOS = {
    "ppo": "algorithms.ppo:PPO",
    "a2c": "algorithms.a2c:A2C",
    "a3c": "algorithms.a2c:A3C",
    "impala": "algorithms.impala:IMPALA",
    "trpo": "algorithms.trpo:TRPO",
    "reinforce": "algorithms.reinforce:REINFORCE",
    "actor-critic": "algorithms.a2c:OneStepActorCritic",
}

CRITICS = {
    "gmac": "networks.critics.gmac:MixtureCritic",
    "scalar": "networks.critics.scalar:ScalarCritic",
    "iqac": "networks.critics.iqac:QuantileCritic",
    "iqac-e": "networks.critics.iqac:EnergyQuantileCritic",
    "q": "networks.critics.action_values:ActionTableCritic",
    "q-sa": "networks.critics.action_values:ActionInputCritic",
    "none": "networks.critics.scalar:NoCritic",
}
# Each maps a `Query` to a task, or to None if the name is not one of its own.
BACK_ENDS = [
    "envs.lookup:find_atari",
    "envs.lookup:find_registered",
]

# How a stored run opens, by the key of its config.yaml that names what it plays.
RUN_KINDS = {
    "game": "selfplay.stored:StoredGame",
    "env": "algorithms.stored:StoredPolicy",
}


def load(entry: str) -> Any:
    return pkgutil.resolve_name(f"gmac_dist.{entry}")
