"""GMAC's critic for RLlib's PPO. Use `GMACConfig` in place of `PPOConfig`."""

from gmac_dist.rllib.config import GMACConfig
from gmac_dist.rllib.learner import GMACLearner
from gmac_dist.rllib.module import GMACModule

__all__ = ["GMACConfig", "GMACLearner", "GMACModule"]
