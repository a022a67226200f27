"""The built-in parts by name. They are imported only when used, so that `--help` stays quick."""

import pkgutil
from typing import Any, NamedTuple

GRADIENT_STEPS = "actor_critic.rules.rollouts:TrainOnRollouts"


class Algo(NamedTuple):
    family: str  # Whose objective and presets it starts from: ppo, a2c, a3c or impala.
    rule: str = GRADIENT_STEPS


ALGOS = {
    "ppo": Algo("ppo"),
    "a2c": Algo("a2c"),
    "a3c": Algo("a3c"),
    "impala": Algo("impala"),
    "trpo": Algo("ppo", "actor_critic.rules.trust_region:TrustRegion"),
    "reinforce": Algo("a2c"),
    "actor-critic": Algo("a2c"),
}
CRITICS = {
    "gmac": "agent.critics.gmac:MixtureCritic",
    "scalar": "agent.critics.scalar:ScalarCritic",
    "iqac": "agent.critics.iqac:QuantileCritic",
    "iqac-e": "agent.critics.iqac:EnergyQuantileCritic",
    "q": "agent.critics.action_values:ActionTableCritic",
    "q-sa": "agent.critics.action_values:ActionInputCritic",
    "none": "agent.critics.none:NoCritic",
}
# Each maps a `Query` to a task, or to None if the name is not one of its own.
BACK_ENDS = [
    "envs.lookup:find_atari",
    "envs.lookup:find_registered",
]


def load(entry: str) -> Any:
    return pkgutil.resolve_name(f"gmac_dist.{entry}")
