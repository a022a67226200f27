"""PPO's configuration, with GMAC's module and learner."""

from typing import Any, Self

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from gmac_dist.config import Request
from gmac_dist.rllib.learner import GMACLearner
from gmac_dist.rllib.module import CRITIC_KEY, GMACModule

_CRITIC_SETTINGS = ("components", "particles", "min_variance", "critic_spread", "critic_gain")


class GMACConfig(PPOConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.gmac_critic: dict[str, Any] = {}

    def training(self, **options: Any) -> Self:
        """PPO's options, and the settings of gmac-dist's own mixture critic."""
        ours = {name: options.pop(name) for name in _CRITIC_SETTINGS if name in options}
        checked = Request.parse(ours | {"env": "any"}).given
        self.gmac_critic = self.gmac_critic | {name: checked[name] for name in ours}
        super().training(**options)
        return self

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=GMACModule)

    def get_default_learner_class(self) -> type[GMACLearner]:
        return GMACLearner

    def validate(self) -> None:
        super().validate()
        if not self.enable_rl_module_and_learner:
            raise ValueError("GMACConfig needs RLlib's current API stack.")

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {CRITIC_KEY: self.gmac_critic}
