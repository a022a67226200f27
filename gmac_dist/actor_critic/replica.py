"""A copy of the model on a device, with the path from rollouts to a gradient."""

import numpy as np
import torch
from torch import Tensor

from gmac_dist.actor_critic.rollout import Rollout, Steps, join, stack_frames
from gmac_dist.actor_critic.selection import AllSteps, UsedSteps
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.agent.critics.action_values import ActionCritic
from gmac_dist.agent.critics.base import Experience
from gmac_dist.agent.loss import Samples, actor_critic_loss
from gmac_dist.agent.model import ActorCritic
from gmac_dist.agent.network import to_array
from gmac_dist.rl.noise import Purpose, child
from gmac_dist.rl.returns import Transitions, explained_variance, gae, look_ahead
from gmac_dist.training.flat import FlatModel
from gmac_dist.training.graphs import Step, graphed

# These bound the memory of a pass over a large batch.
_FORWARD_ROWS = {"cpu": 256, "cuda": 4096}
_BACKWARD_ROWS = {"cpu": 1024, "cuda": 8192}


class Replica:
    """The learner and every gradient worker hold one, so all run the same maths."""

    def __init__(self, setup: Setup, device: str) -> None:
        self.settings, self._task = setup.settings, setup.task
        self.model = ActorCritic.seeded(setup.task.spaces, setup.settings, setup.own).place(
            device, setup.precision
        )
        self.flat = FlatModel(self.model)
        self.device = self.model.device
        self.rows = 1 if self.settings.whole_episodes else self.settings.rollout
        """Samples are a table of this many rows, flattened. Each worker has some of its columns."""
        self._estimate = self.graphed(self._advantages_and_targets)

    @torch.no_grad()
    def prepare(self, rollouts: list[Rollout], *, stale: bool) -> tuple[Samples, Tensor]:
        """The samples, and the critic's explained variance on them.

        Unless the rollouts are `stale`, the predictions made while acting serve again.
        """
        model, steps = self.model, join(rollouts, self.device)
        chosen = (UsedSteps if self.settings.whole_episodes else AllSteps)(steps)
        observations = chosen.observations()
        predictions, log_probs = steps.predictions, steps.log_probs
        memories = first_memories = steps.memory.expand(len(log_probs), -1, -1)
        # Q(s, a) is the mean of the one-step return, and so stands for it. Longer returns are real.
        by_action = isinstance(model.critic, ActionCritic) and self.settings.critic_target == "td"
        if stale or by_action or model.memory:  # Bootstrapping needs the memory after each step.
            features = chosen.table(self._features(observations))
            features, memories = model.unroll(features, steps.memory[0], steps.fresh)
            predictions = model.predict(features, steps.keys)
            log_probs, _ = model.actor.assess(features, steps.actions)
        advantages, targets, returns = self._estimate(
            steps.rewards,
            steps.terminated,
            steps.truncated,
            predictions,
            self._next_predictions(steps, predictions, memories),
            log_probs - steps.log_probs,
            steps.keys,
            steps.actions,
        )
        errors = advantages
        if by_action:
            advantages = model.action_values(features, steps.actions) - predictions.squeeze(-1)
        per_step = steps.actions, steps.log_probs, advantages, targets, first_memories, steps.fresh
        fit = explained_variance(chosen.flat(errors), chosen.flat(returns))
        return Samples(observations, *map(chosen.flat, per_step)), fit

    def backward(self, samples: Samples) -> Tensor:
        """Leave the mean loss's gradient in `flat.gradient`, and return the loss's metrics."""
        self.flat.gradient.zero_()
        count, most = len(samples.advantages), _BACKWARD_ROWS[self.device.type]
        if count <= most or self.model.memory:
            loss, metrics = actor_critic_loss(self.model, samples, self.settings)
            loss.backward()
            return metrics
        shares = []
        for fields in zip(*(field.split(most) for field in samples), strict=True):
            loss, metrics = actor_critic_loss(self.model, Samples(*fields), self.settings)
            (loss * (share := len(fields[0]) / count)).backward()
            shares.append(metrics * share)
        return torch.stack(shares).sum(0)

    def graphed(self, step: Step) -> Step:
        return graphed(step, self.model, fixed_shapes=not self.settings.whole_episodes)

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
        prediction = self.model.predict(features, features.new_zeros((), dtype=torch.int64))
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
            used=np.ones(shape, bool),
        )

    def _next_predictions(
        self, steps: Steps[Tensor], predictions: Tensor, memories: Tensor
    ) -> Tensor:
        """For the state that each step led to, before any reset."""
        depth = len(steps.final_frames)
        stacks = stack_frames(steps.frames[-depth:], steps.ages[-1:])[0]
        last = self._predict_next(stacks, steps.keys[-1], memories[-1])
        following = torch.cat([predictions[1:], last.unsqueeze(0)])
        if steps.final_frames.numel():
            cut = steps.truncated.T
            ages = (steps.ages[:-1].T[cut] + 1).clamp(max=depth - 1)
            finals = stack_frames(steps.final_frames, ages.unsqueeze(0)).squeeze(0)
            before = steps.keys.T[cut], memories.transpose(0, 1)[cut]
            following.transpose(0, 1)[cut] = self._predict_next(finals, *before)
        return following

    def _predict_next(self, observations: Tensor, keys: Tensor, memory: Tensor) -> Tensor:
        """For states that were not acted in. `keys` are those of the steps that led to them."""
        features, _ = self.model.remember(self._features(observations), memory)
        return self.model.predict(features, child(keys, Purpose.SUCCESSOR))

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
        actions: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """And the returns of the critic's mean, to which the targets correspond."""
        model, settings = self.model, self.settings
        rewards = rewards * model.scaling.reward_gain
        transitions = Transitions.from_flags(
            rewards, terminated, truncated, settings.gamma, settings.trace
        )
        if settings.family == "impala":
            transitions = transitions._replace(ratios=log_ratios.clamp(max=0).exp())
        if settings.critic_target == "n-step":
            transitions, last = look_ahead(transitions, settings.n_step)
            next_predictions = next_predictions.take_along_dim(last.unsqueeze(-1), 0)
        values = model.critic.distribution(predictions).mean
        advantages = gae(transitions, values, model.critic.distribution(next_predictions).mean)
        returns, codes = values + advantages, model.actor.encode(actions)
        experience = Experience(transitions, predictions, next_predictions, returns, keys, codes)
        return advantages, model.critic.targets(experience), returns
