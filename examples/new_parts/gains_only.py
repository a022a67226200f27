"""A new update rule: PPO that learns only from the actions that did better than expected.

Save as gmac_dist/actor_critic/rules/gains_only.py, and add to ALGOS in config/registry.py:

    "gains-only": Algo("ppo", "actor_critic.rules.gains_only:GainsOnly"),

Then: gmac train CartPole-v1 --algo gains-only
"""

from gmac_dist.actor_critic.rules.rollouts import TrainOnRollouts
from gmac_dist.agent.loss import Samples


class GainsOnly(TrainOnRollouts):
    def learn(self, samples: Samples, version: int) -> dict[str, float]:
        return super().learn(samples._replace(advantages=samples.advantages.relu()), version)
