"""RLlib's PPO learner, with SR(lambda) targets and the energy distance for its critic."""

from copy import copy
from typing import Any, cast

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from torch import Tensor

from gmac_dist.networks.critics.base import Experience
from gmac_dist.rl.returns import Transitions
from gmac_dist.rllib.module import GMACModule

TARGETS = "sr_lambda_targets"


class GMACLearner(PPOTorchLearner):
    """RLlib's PPO learner, which trains the critic on SR(lambda) targets by energy distance."""

    def build(self) -> None:
        """Builds PPO's learner, and adds the connector that computes the SR(lambda) targets."""
        super().build()
        assert isinstance(self.config, PPOConfig) and self._learner_connector is not None
        self._learner_connector.append(AddSRLambdaTargets(self.config.gamma, self.config.lambda_))

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        """PPO's loss, with the energy distance in place of the value loss.

        The distance is weighted by `vf_loss_coeff`, and logged as `energy_loss`.
        """
        without_critic = copy(config)
        vars(without_critic)["vf_loss_coeff"] = 0.0  # The original is frozen.
        policy_loss = super().compute_loss_for_module(
            module_id=module_id, config=without_critic, batch=batch, fwd_out=fwd_out
        )
        module = cast(GMACModule, self.module[module_id].unwrapped())
        features = module.critic_features(batch, fwd_out.get(Columns.EMBEDDINGS))
        energy = module.critic.loss(features, batch[TARGETS])[batch[Columns.LOSS_MASK]].mean()
        self.metrics.log_value((module_id, "energy_loss"), energy, window=1)
        return policy_loss + config.vf_loss_coeff * config.use_critic * energy


class AddSRLambdaTargets(ConnectorV2):
    """RLlib lays episodes end to end, each followed by a masked row for its last observation."""

    def __init__(self, gamma: float, lam: float) -> None:
        super().__init__(gamma=gamma, lam=lam)
        self._gamma, self._lam = gamma, lam

    @torch.no_grad()
    def __call__(self, *, rl_module: Any, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        for module_id, columns in batch.items():
            module = rl_module[module_id].unwrapped()
            if not isinstance(module, GMACModule):
                raise TypeError(f"The module {module_id} must be a GMACModule, or a subclass.")
            columns[TARGETS] = self._targets(module, columns)
        return batch

    def _targets(self, module: GMACModule, columns: dict[str, Tensor]) -> Tensor:
        predictions = module.critic(module.critic_features(columns), None)
        rows = predictions.shape[:-1]  # With an LSTM, sequences and then their steps.
        predictions = predictions.flatten(0, -2).unsqueeze(1)
        rewards, terminated, truncated, returns = (
            columns[name].reshape(-1, 1)
            for name in (
                Columns.REWARDS,
                Columns.TERMINATEDS,
                Columns.TRUNCATEDS,
                Columns.VALUE_TARGETS,
            )
        )
        flags = terminated.bool(), truncated.bool()
        transitions = Transitions.from_flags(rewards.float(), *flags, self._gamma, self._lam)
        keys = torch.randint(2**62, rewards.shape, device=rewards.device)
        experience = Experience(transitions, predictions, predictions.roll(-1, 0), returns, keys)
        return module.critic.targets(experience).squeeze(1).unflatten(0, rows)
