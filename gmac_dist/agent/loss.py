"""The one loss, for the learner and for gradient workers, on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from gmac_dist.agent.model import ActorCritic
from gmac_dist.config import Settings
from gmac_dist.rl.objectives import clipped_loss, policy_gradient_loss

LOSS_METRICS = ("policy_loss", "critic_loss", "entropy", "kl", "clip_fraction")


class Samples(NamedTuple):
    observations: Tensor  # [N, ...]
    actions: Tensor  # [N, ...]
    log_probs: Tensor  # [N], under the weights that acted
    advantages: Tensor  # [N]
    targets: Tensor  # [N, ...], the critic's
    memories: Tensor  # [N, 2 H], the LSTM's as the sample's rollout began
    fresh: Tensor  # [N], whether the step is the first of its game

    def select(self, rows: Tensor) -> "Samples":
        return Samples(*(field.index_select(0, rows) for field in self))


def actor_critic_loss(
    model: ActorCritic, samples: Samples, settings: Settings
) -> tuple[Tensor, Tensor]:
    """A number with the gradient of the mean loss, and the means of `LOSS_METRICS`."""
    features = model(samples.observations)
    if model.memory:  # The samples are then whole rollouts of some copies, in time-major order.
        by_time = (
            field.unflatten(0, (settings.rollout, -1))
            for field in (features, samples.memories, samples.fresh)
        )
        features, memories, fresh = by_time
        features = model.unroll(features, memories[0], fresh)[0].flatten(0, 1)
    log_probs, entropy = model.actor.assess(features, samples.actions)
    critic = model.critic_loss(features, samples.targets)
    with torch.no_grad():
        # The bound keeps exp finite for an action that the policy has since ruled in or out.
        log_ratios = (log_probs - samples.log_probs).clamp_(-20, 20)
        if settings.family == "ppo":
            policy, slopes = clipped_loss(log_ratios.exp(), samples.advantages, settings.clip)
        else:
            policy, slopes = policy_gradient_loss(log_probs, samples.advantages)
        changes = log_ratios.expm1()
        kl, clipped = changes - log_ratios, changes.abs_().gt_(settings.clip)
        metrics = torch.stack([policy, critic, entropy, kl, clipped]).mean(1)
    loss = (log_probs * slopes).add(critic, alpha=settings.value_weight)
    if settings.entropy_weight:
        loss = loss.sub(entropy, alpha=settings.entropy_weight)
    return loss.mean(), metrics
