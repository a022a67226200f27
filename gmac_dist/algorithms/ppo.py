"""Proximal policy optimisation (Schulman et al. 2017). With GMAC's critic, it is GMAC."""

from typing import Any

import torch
from torch import Tensor

from gmac_dist.algorithms.base import Algorithm, Batch, Outputs, Trajectories
from gmac_dist.rl.returns import gae, log_ratio

_MOST_WEIGHT = 2.0  # The cap on a stale step's importance weight.


class PPO(Algorithm):
    """Proximal policy optimisation: several epochs per batch, with a clipped probability ratio."""

    capturable = True
    reads = frozenset({"clip", "decoupled_clip"})

    def advantages(self, trajectories: Trajectories) -> Tensor:
        """Generalised advantage estimates (GAE), of shape `[T, B]`."""
        return gae(trajectories.transitions, trajectories.values, trajectories.next_values)

    def policy_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The clipped surrogate objective, negated."""
        old_log_probs, advantages, clip = batch.log_probs, batch.advantages, self.settings.clip
        if self.settings.decoupled_clip:  # Hilton, Cobbe and Schulman 2021.
            old_log_probs = batch.start_log_probs
            weights = (old_log_probs - batch.log_probs).exp().clamp(max=_MOST_WEIGHT)
            advantages = advantages * weights
        ratios = log_ratio(outputs.log_probs, old_log_probs).exp()
        self.log("clip_fraction", (ratios - 1).abs() > clip)
        clipped = ratios.clamp(1 - clip, 1 + clip)
        return -torch.minimum(ratios * advantages, clipped * advantages).mean()

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The policy loss, plus the weighted critic's loss, minus the weighted entropy."""
        policy_loss = self.policy_loss(batch, outputs)
        critic_loss, entropy = outputs.critic_loss.mean(), outputs.entropy.mean()
        self.log("policy_loss", policy_loss)
        return (
            policy_loss
            + self.settings.value_weight * critic_loss
            - self.settings.entropy_weight * entropy
        )

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """Tuned values for vectors and for images, or the GMAC paper's under the `paper` preset."""
        if preset == "paper":
            return _PAPER | (_PAPER_IMAGES if images else _PAPER_VECTORS)
        if not images:
            return dict(_VECTORS)
        # On a GPU, the emulator goes on while the learner trains.
        pipelined = {"schedule": "pipelined", "decoupled_clip": True}
        return _IMAGES | (pipelined if preset == "gpu" else {})

    @classmethod
    def vector_defaults(cls, continuous: bool) -> dict[str, Any]:
        """Tuned values for continuous control."""
        return dict(_CONTINUOUS) if continuous else {}


_VECTORS: dict[str, Any] = {
    "envs": 32,
    "rollout": 64,
    "minibatch": 256,
    "epochs": 6,
    "lr": 1e-3,
    "normalize_advantages": True,
}
# With wider first actions, HalfCheetah falls on its back and learns to run there.
_CONTINUOUS: dict[str, Any] = {"action_std": 0.37, "optimizer": "muon", "torsos": "separate"}
# Standardised advantages amplify the noise of the first updates, and the policy stops exploring.
# Raw ones are about a fifth as large, so the critic's and entropy's weights are lower too.
_IMAGES: dict[str, Any] = {
    "envs": 32,
    "rollout": 32,
    "minibatch": 256,
    "epochs": 2,
    "optimizer": "muon",
    "lr": 1e-3,
    "lam": 0.95,
    "value_weight": 0.2,
    "entropy_weight": 0.005,
    "critic_gain": 0.1,
}
# From Nam, Kim and Park 2021.
_PAPER: dict[str, Any] = {"envs": 64, "lr_schedule": "constant", "normalize_advantages": True}
_PAPER_IMAGES: dict[str, Any] = {
    "rollout": 128,
    "minibatch": 512,
    "epochs": 4,
    "lr": 2.5e-4,
    "clip": 0.1,
    "value_clip": 0.1,
}
_PAPER_VECTORS: dict[str, Any] = {
    "rollout": 512,
    "minibatch": 2048,
    "epochs": 10,
    "lr": 1e-4,
    "value_clip": 0.2,
    "entropy_weight": 0.001,
}
