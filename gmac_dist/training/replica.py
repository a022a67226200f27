"""A copy of the model on a device, with the path from rollouts to a gradient."""

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.critics.base import Experience
from gmac_dist.agent.loss import Samples, actor_critic_loss
from gmac_dist.agent.model import ActorCritic, to_array
from gmac_dist.rl.noise import Purpose, child
from gmac_dist.rl.returns import Transitions, explained_variance, gae
from gmac_dist.training.flat import FlatModel
from gmac_dist.training.graphs import graphed
from gmac_dist.training.messages import Job
from gmac_dist.training.rollout import Rollout, join, stack_frames

_FORWARD_ROWS = {"cpu": 256, "cuda": 4096}  # Bounds the memory of a pass over a whole batch.


class Replica:
    """The learner and every gradient worker hold one, so all run the same maths."""

    def __init__(self, job: Job, device: str) -> None:
        self.settings, self._task = job.settings, job.task
        self.model = ActorCritic.seeded(job.task.spaces, job.settings, job.own).place(
            device, job.precision
        )
        self.flat = FlatModel(self.model)
        self.device = self.model.device
        self._estimate = graphed(self._advantages_and_targets, self.model)

    @torch.no_grad()
    def prepare(self, rollouts: list[Rollout], *, stale: bool) -> tuple[Samples, Tensor]:
        """Samples in time-major order, and the critic's explained variance on them.

        Unless the rollouts are `stale`, the predictions made while acting serve again.
        """
        steps = join(rollouts, self.device)
        stacks = stack_frames(steps.frames, steps.ages)
        observations = stacks[:-1].flatten(0, 1)
        predictions, log_probs = steps.predictions, steps.log_probs
        memories = first_memories = steps.memory.expand(len(log_probs), -1, -1)
        if stale or self.model.memory:  # Bootstrapping needs the memory after each step.
            features = self._features(observations).unflatten(0, log_probs.shape)
            features, memories = self.model.unroll(features, steps.memory[0], steps.fresh)
            predictions = self.model.critic(features, steps.keys)
            log_probs, _ = self.model.actor.assess(features, steps.actions)
        last = self._predict_next(stacks[-1], steps.keys[-1], memories[-1])
        next_predictions = torch.cat([predictions[1:], last.unsqueeze(0)])
        if steps.final_frames.numel():
            depth, cut = len(steps.final_frames), steps.truncated.T
            ages = (steps.ages[:-1].T[cut] + 1).clamp(max=depth - 1)
            finals = stack_frames(steps.final_frames, ages.unsqueeze(0)).squeeze(0)
            before = steps.keys.T[cut], memories.transpose(0, 1)[cut]
            next_predictions.transpose(0, 1)[cut] = self._predict_next(finals, *before)

        flags = steps.terminated, steps.truncated
        *estimates, fit = self._estimate(
            steps.rewards,
            *flags,
            predictions,
            next_predictions,
            log_probs - steps.log_probs,
            steps.keys,
        )
        per_step = (steps.actions, steps.log_probs, *estimates, first_memories, steps.fresh)
        return Samples(observations, *(field.flatten(0, 1) for field in per_step)), fit

    def backward(self, samples: Samples) -> Tensor:
        """Leave the mean loss's gradient in `flat.gradient`, and return the loss's metrics."""
        self.flat.gradient.zero_()
        loss, metrics = actor_critic_loss(self.model, samples, self.settings)
        loss.backward()
        return metrics

    @torch.no_grad()
    def blank_rollout(self) -> Rollout:
        """Has the shapes and types of a whole batch, and no content."""
        layout, stack = self._task.spaces.layout, self._task.stack
        length, copies = shape = self.settings.rollout, self.settings.envs
        frame = layout.shape[:-1] if stack > 1 else layout.shape
        frames = np.zeros((length + stack, copies, *frame), layout.dtype)
        actor = self.model.actor
        features = torch.zeros(actor.linear.in_features, device=self.device)
        action = actor.most_likely(features)
        prediction = self.model.critic(features, features.new_zeros((), dtype=torch.int64))
        numbers = np.zeros(shape, np.float32)
        return Rollout(
            frames=frames,
            ages=np.zeros((length + 1, copies), np.uint8),
            actions=to_array(action.new_zeros(shape + action.shape)),
            log_probs=numbers,
            predictions=np.zeros(shape + prediction.shape, np.float32),
            rewards=numbers,
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            keys=np.zeros(shape, np.int64),
            final_frames=frames[:stack, :0],
            fresh=np.zeros(shape, bool),
            memory=np.zeros((1, copies, self.model.memory_size), np.float32),
        )

    def _predict_next(self, observations: Tensor, keys: Tensor, memory: Tensor) -> Tensor:
        """For states that were not acted in. `keys` are those of the steps that led to them."""
        features, _ = self.model.remember(self._features(observations), memory)
        return self.model.critic(features, child(keys, Purpose.SUCCESSOR))

    def _features(self, observations: Tensor) -> Tensor:
        parts = observations.split(_FORWARD_ROWS[self.device.type])
        return torch.cat([self.model(part) for part in parts])

    def _advantages_and_targets(
        self,
        rewards: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        predictions: Tensor,
        next_predictions: Tensor,
        log_ratios: Tensor,
        keys: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        critic, gamma, lam = self.model.critic, self.settings.gamma, self.settings.lam
        rewards = rewards * self.model.scaling.reward_gain
        transitions = Transitions.from_flags(rewards, terminated, truncated, gamma, lam)
        if self.settings.algo == "impala":
            transitions = transitions._replace(ratios=log_ratios.clamp(max=0).exp())
        values = critic.distribution(predictions).mean
        advantages = gae(transitions, values, critic.distribution(next_predictions).mean)
        returns = values + advantages
        experience = Experience(transitions, predictions, next_predictions, returns, keys)
        return advantages, critic.targets(experience), explained_variance(advantages, returns)
