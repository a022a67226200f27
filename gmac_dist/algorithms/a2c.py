"""Advantage actor-critic (Mnih et al. 2016): A2C, A3C and the one-step actor-critic."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from gmac_dist.algorithms.base import Algorithm, Batch, Outputs, Trajectories
from gmac_dist.config import Settings
from gmac_dist.rl.returns import gae


class A2C(Algorithm):
    """Advantage actor-critic: one gradient step on each batch, with the critic as a baseline."""

    capturable = True

    def advantages(self, trajectories: Trajectories) -> Tensor:
        """Generalised advantage estimates (GAE), of shape `[T, B]`."""
        return gae(trajectories.transitions, trajectories.values, trajectories.next_values)

    def policy_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The mean of `-log_prob * advantage`. Its gradient is minus the policy gradient."""
        return -(outputs.log_probs * batch.advantages).mean()

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The policy loss, plus the weighted critic's loss, minus the weighted entropy."""
        self.log("policy_loss", policy_loss := self.policy_loss(batch, outputs))
        critic_loss = self.settings.value_weight * outputs.critic_loss.mean()
        return policy_loss + critic_loss - self.settings.entropy_weight * outputs.entropy.mean()

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """Short rollouts, with an update after each."""
        if preset == "paper":  # The GMAC paper has no A2C, so these are OpenAI's baselines'.
            sizes = {"envs": 16, "rollout": 5, "lam": 1.0}
            return sizes | {"optimizer": "rmsprop", "lr": 7e-4, "value_weight": 1.0}
        return {"envs": 32, "rollout": 8, "lr": 7e-4} if images else {}

    @classmethod
    def vector_defaults(cls, continuous: bool) -> dict[str, Any]:
        """Longer returns for discrete actions. With short ones, CartPole's cart drifts away."""
        if continuous:
            return {"envs": 32, "rollout": 16, "lr": 2e-3}
        return {"envs": 16, "rollout": 32, "lam": 1.0, "lr": 1e-3, "entropy_weight": 0.01}

    @classmethod
    def refusals(cls, settings: Settings) -> Iterator[str]:
        """Refuses several epochs, because A2C has no correction for reusing a batch."""
        if settings.epochs > 1:
            yield (
                f"{settings.algo} has no correction for reusing a batch, so it cannot take "
                f"{settings.epochs} epochs. Use --epochs 1 or --algo ppo."
            )


class A3C(A2C):
    """Asynchronous A2C: workers send gradients, and the learner applies each as it arrives."""

    capturable = True

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """A2C's defaults, with the `async` schedule and with workers that send gradients."""
        own: dict[str, Any] = {"lr": 5e-4 if images else 1e-3, "batch": "chunk"}
        if preset == "paper":
            # It sums its loss over five steps, so these are its epsilon and clip for a mean loss.
            own = {"value_weight": 0.5, "optimizer_eps": 0.1 / 25, "max_grad_norm": 40 / 5}
            own["batch"] = "rollout"
        return super().defaults(preset, images) | own | {"schedule": "async", "send": "gradients"}


class OneStepActorCritic(A2C):
    """It updates after every step, on the TD error (Sutton and Barto, section 13.5)."""

    capturable = True

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        own = {"lr": 2.5e-4} if images else {"envs": 32, "lr": 5e-4, "entropy_weight": 0.02}
        values = super().defaults(preset, images) | ({} if preset == "paper" else own)
        return values | {"critic_target": "td"}
