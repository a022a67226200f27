"""PPO's configuration, with GMAC's module and learner."""

from dataclasses import asdict
from typing import Any, Self

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from gmac_dist.config import Request
from gmac_dist.rllib.learner import GMACLearner
from gmac_dist.rllib.module import CRITIC_KEY, GMACModule

_CRITIC_SETTINGS = ("components", "particles", "min_variance", "critic_spread", "critic_gain")


class GMACConfig(PPOConfig):
    """Ray Tune rebuilds a plain PPOConfig from the attributes, so all that differs is in those."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self._gmac_critic: dict[str, Any] = {}
        super().learners(learner_class=GMACLearner)
        super().rl_module(rl_module_spec=RLModuleSpec(GMACModule))

    def training(self, **options: Any) -> Self:
        """PPO's options, and the settings of gmac-dist's own mixture critic."""
        ours = {name: options.pop(name) for name in _CRITIC_SETTINGS if name in options}
        checked = Request.parse(ours | {"env": "any"}).given
        self._gmac_critic = self._gmac_critic | {name: checked[name] for name in ours}
        super().training(**options)
        return self.rl_module()

    def rl_module(self, **options: Any) -> Self:
        super().rl_module(**options)
        model = self._model_config
        values = model if isinstance(model, dict) else asdict(model)
        super().rl_module(model_config=values | {CRITIC_KEY: self._gmac_critic})
        return self

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(GMACModule)

    def validate(self) -> None:
        super().validate()
        if not self.enable_rl_module_and_learner:
            raise ValueError("GMACConfig needs RLlib's current API stack.")
