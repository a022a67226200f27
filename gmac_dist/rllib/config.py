"""PPO's configuration, with GMAC's module and learner."""

from dataclasses import asdict
from typing import Any, Self

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune.search.sample import Domain

from gmac_dist.config import Request
from gmac_dist.rllib.learner import GMACLearner
from gmac_dist.rllib.module import CRITIC_KEY, GMACModule

_CRITIC_SETTINGS = ("components", "particles", "min_variance", "critic_spread", "critic_gain")


class GMACConfig(PPOConfig):
    """RLlib's `PPOConfig` with GMAC's Gaussian-mixture critic. Use it in place of `PPOConfig`."""

    def __init__(self, algo_class: type | None = None) -> None:
        # Ray Tune rebuilds a plain PPOConfig from the attributes, so all that differs is in those.
        super().__init__(algo_class)
        super().learners(learner_class=GMACLearner)
        super().rl_module(rl_module_spec=RLModuleSpec(GMACModule))

    def training(self, **options: Any) -> Self:
        """Takes PPO's training options, and the settings of the mixture critic.

        Those are `components`, `particles`, `min_variance`, `critic_spread` and `critic_gain`, with
        the same meanings as in `gmac_dist.Settings`.
        """
        ours = {name: options.pop(name) for name in _CRITIC_SETTINGS if name in options}
        # Ray Tune puts values in place of its search spaces later, and the module checks those.
        fixed = {name: v for name, v in ours.items() if not isinstance(v, Domain | dict)}
        checked = Request.parse(fixed | {"env": "any"}).given
        super().training(**options)
        return self._with_critic(self._critic() | ours | {name: checked[name] for name in fixed})

    def rl_module(self, **options: Any) -> Self:
        """As in `PPOConfig`. The critic's settings are kept if `model_config` is replaced."""
        critic = self._critic()
        super().rl_module(**options)
        return self._with_critic(critic)

    def _critic(self) -> dict[str, Any]:
        model = self._model_config
        return model.get(CRITIC_KEY, {}) if isinstance(model, dict) else {}

    def _with_critic(self, critic: dict[str, Any]) -> Self:
        model = self._model_config
        values = model if isinstance(model, dict) else asdict(model)
        super().rl_module(model_config=values | {CRITIC_KEY: critic})
        return self

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """The specification of a `GMACModule`."""
        return RLModuleSpec(GMACModule)

    def validate(self) -> None:
        """Runs PPO's checks, and refuses RLlib's old API stack."""
        super().validate()
        if not self.enable_rl_module_and_learner:
            raise ValueError("GMACConfig needs RLlib's current API stack.")
