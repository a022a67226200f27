"""From rollouts to new weights: advantages and targets, minibatches, the loss, the optimiser."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmac_dist.algorithms.base import Batch, Outputs, Setup, Trajectories
from gmac_dist.algorithms.forecasts import CalibrationTracker
from gmac_dist.algorithms.rollout import Rollout, Steps, join, made_up_rollout, stack_frames
from gmac_dist.algorithms.selection import AllSteps, UsedSteps
from gmac_dist.algorithms.statistics import Measurements, RunningStatistics
from gmac_dist.config import Settings
from gmac_dist.engine.capture import CALLS_UNTIL_CAPTURED, captured
from gmac_dist.engine.flat import FlatModel
from gmac_dist.engine.job import Chunks, Metrics, UpdateRule
from gmac_dist.engine.optimizer import Optimizer
from gmac_dist.errors import TrainingError
from gmac_dist.networks.critics.action_values import ActionCritic
from gmac_dist.networks.critics.base import Experience
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.network import seeded
from gmac_dist.rl.noise import Purpose, child
from gmac_dist.rl.returns import Transitions, explained_variance, gae, log_ratio, look_ahead

# These bound the memory of a pass over a large batch.
_FORWARD_ROWS = {"cpu": 256, "cuda": 4096}
BACKWARD_ROWS = {"cpu": 1024, "cuda": 8192}


class Replica:
    """The model and its algorithm on a device. The learner and every gradient worker hold one."""

    def __init__(self, setup: Setup, device: str) -> None:
        self.settings = settings = setup.settings
        with seeded(settings.seed):
            self.model = model = ActorCritic(setup.task.spaces, settings, setup.own)
            self.algorithm = setup.algorithm(model, settings)
        model.add_module("algorithm", self.algorithm)  # So its heads are trained, sent and saved.
        # A subclass's Python may change between calls, so `capturable` is not inherited.
        model.capturable &= vars(setup.algorithm).get("capturable", False) and not setup.eager
        model.place(device, setup.precision)
        self.flat, self.device = FlatModel(model), model.device
        self._ragged = setup.ragged
        self.rows = 1 if setup.ragged else settings.rollout
        """A batch is a flattened table with this many rows. Each worker has some of its columns."""
        self._estimate = self.captured(self._advantages_and_targets)

    def set_progress(self, steps: int) -> None:
        self.algorithm.progress = min(1.0, steps / self.settings.steps)

    @torch.no_grad()
    def prepare(self, rollouts: list[Rollout], *, stale: bool) -> tuple[Batch, dict[str, Tensor]]:
        """The whole batch, with its advantages and targets, and metrics of them.

        Unless the rollouts are `stale`, the predictions that were made while acting are reused.
        """
        model, steps = self.model, join(rollouts, self.device)
        chosen = (UsedSteps if self._ragged else AllSteps)(steps)
        observations = chosen.observations()
        predictions = steps.predictions
        log_probs, masks = steps.log_probs, steps.masks[:-1]
        states = first_states = steps.lstm_state.expand(len(log_probs), -1, -1)
        by_action = isinstance(model.critic, ActionCritic) and self.settings.critic_target == "td"
        # Bootstrapping needs the LSTM's state after each step.
        if stale or by_action or model.lstm:
            features = chosen.table(self._features(observations))
            features, states = model.unroll(features, steps.lstm_state[0], steps.episode_starts)
            predictions = model.predict(features, steps.keys, masks)
            log_probs, _ = model.actor.evaluate_actions(features, steps.actions, masks)
        rewards = steps.rewards * model.normalizer.reward_gain
        advantages, targets, returns, errors, metrics = self._estimate(
            rewards,
            steps.terminated,
            steps.truncated,
            predictions,
            self._next_predictions(steps, predictions, states),
            log_probs - steps.log_probs,
            steps.keys,
            steps.actions,
            *([model.action_values(features, steps.actions)] if by_action else []),
        )
        if self.settings.has_critic:
            metrics["explained_variance"] = explained_variance(*map(chosen.flat, (errors, returns)))
        fields = steps.actions, rewards, steps.log_probs, log_probs, advantages, targets
        context = first_states, steps.episode_starts, masks
        return Batch(observations, *map(chosen.flat, (*fields, *context))), metrics

    def backward(self, batch: Batch) -> dict[str, Tensor]:
        """Leaves the gradient of the algorithm's loss in `flat.gradient`, and returns metrics."""
        self.flat.gradient.zero_()
        count, most = len(batch.advantages), BACKWARD_ROWS[self.device.type]
        if count <= most or self.model.lstm:
            self._loss(batch).backward()
            return self.take_logged()
        totals: dict[str, Tensor] = {}
        for fields in zip(*(field.split(most) for field in batch), strict=True):
            (self._loss(Batch(*fields)) * (share := len(fields[0]) / count)).backward()
            totals |= {n: totals.get(n, 0) + share * v for n, v in self.take_logged().items()}
        return totals

    def outputs(self, batch: Batch) -> Outputs:
        return Outputs(self.model, batch, self.settings.rollout)

    def take_logged(self) -> dict[str, Tensor]:
        logged, self.algorithm.logged = self.algorithm.logged, {}
        return logged

    def captured[Result](
        self, step: Callable[..., Result], changes: Sequence[Tensor] = ()
    ) -> Callable[..., Result]:
        return captured(step, self.model, changes=changes, fixed_shapes=not self._ragged)

    def _loss(self, batch: Batch) -> Tensor:
        algorithm, outputs = self.algorithm, self.outputs(batch)
        loss = algorithm.loss(batch, outputs)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise TrainingError(
                f"The loss of {self.settings.algo} must be one number that has a gradient, such as "
                f"a mean over the minibatch, but it is {loss!r:.100}."
            )
        log_ratios = log_ratio(outputs.log_probs.detach(), batch.log_probs)
        algorithm.log("kl", log_ratios.expm1() - log_ratios)
        algorithm.log("entropy", outputs.entropy)
        if self.settings.has_critic:
            algorithm.log("critic_loss", outputs.critic_loss)
        return loss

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
        action_values: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Tensor]]:
        """Advantages, the critic's targets, the lambda-returns, their errors, and metrics."""
        critic, settings = self.model.critic, self.settings
        flags = terminated, truncated
        transitions = Transitions.from_flags(rewards, *flags, settings.gamma, settings.trace)
        transitions = self.algorithm.transitions(transitions, log_ratios)
        if settings.critic_target == "n-step":
            transitions, last = look_ahead(transitions, settings.n_step)
            next_predictions = next_predictions.take_along_dim(last.unsqueeze(-1), 0)
        now, then = critic.distribution(predictions), critic.distribution(next_predictions)
        values, next_values = now.mean, then.mean

        returns = values + (errors := gae(transitions, values, next_values))
        encoded = self.model.actor.encode(actions)
        targets = critic.targets(
            Experience(transitions, predictions, next_predictions, returns, keys, encoded)
        )

        if action_values is not None:  # Q(s, a) replaces the one-step return, whose mean it is.
            transitions = transitions._replace(rewards=action_values, discounts=0 * rewards)
        advantages = self.algorithm.advantages(
            Trajectories(transitions, values, next_values, now, then)
        )
        if advantages.shape != rewards.shape:
            raise TrainingError(
                f"The advantages of {settings.algo} must have the shape {tuple(rewards.shape)}, "
                f"for steps and environments, but have {tuple(advantages.shape)}."
            )
        return advantages, targets, returns, errors, self.take_logged()

    def _next_predictions(
        self, steps: Steps[Tensor], predictions: Tensor, states: Tensor
    ) -> Tensor:
        """The critic's prediction for the state that each step led to, before any reset."""
        depth = len(steps.final_frames)
        stacks = stack_frames(steps.frames[-depth:], steps.ages[-1:])[0]
        last = self._predict_next(stacks, steps.masks[-1], steps.keys[-1], states[-1])
        following = torch.cat([predictions[1:], last.unsqueeze(0)])
        if steps.final_frames.numel():
            cut = steps.truncated.T
            ages = (steps.ages[:-1].T[cut] + 1).clamp(max=depth - 1)
            finals = stack_frames(steps.final_frames, ages.unsqueeze(0)).squeeze(0)
            before = steps.keys.T[cut], states.transpose(0, 1)[cut]
            following.transpose(0, 1)[cut] = self._predict_next(
                finals, steps.final_masks[0], *before
            )
        return following

    def _predict_next(
        self, observations: Tensor, masks: Tensor, keys: Tensor, lstm_state: Tensor
    ) -> Tensor:
        """Predicts for states not yet acted in. `keys` are those of the steps that led there."""
        features, _ = self.model.step_lstm(self._features(observations), lstm_state)
        return self.model.predict(features, child(keys, Purpose.SUCCESSOR), masks)

    def _features(self, observations: Tensor) -> Tensor:
        parts = observations.split(_FORWARD_ROWS[self.device.type])
        return torch.cat([self.model(part) for part in parts])


class ActorCriticRule(UpdateRule):
    """The learner's state: the model, its optimiser and the normaliser's statistics."""

    def __init__(self, setup: Setup, device: str) -> None:
        self.settings, self.task, self.replica = setup.settings, setup.task, Replica(setup, device)
        self.model = model = self.replica.model
        self.device, self.precision = model.device, model.torso_dtype
        self.coarse = self.replica.flat.coarse
        self.optimizer = Optimizer(self.replica.flat, setup.settings)
        self.statistics = RunningStatistics(model.normalizer)
        self._calibration = CalibrationTracker(model)
        self.parts = {"model": model, "optimizer": self.optimizer, "statistics": self.statistics}

    @abstractmethod
    def train(self, chunks: Chunks, version: int) -> Metrics: ...

    def update(self, chunks: Chunks, version: int, lr: float, steps: int = 0) -> Metrics:
        self.steps = steps
        self.replica.set_progress(steps)
        self.optimizer.lr.fill_(lr)
        metrics = self.train(chunks, version)
        measurements = [chunk.notes.measurements for _, chunk in chunks]
        self.update_statistics(measurements)
        self._calibration.add(forecast for each in measurements for forecast in each.forecasts)
        return metrics

    def update_statistics(self, measurements: Sequence[Measurements]) -> None:
        """Runs after the update, so that a batch is normalised as it was while acting."""
        self.statistics.add_observations(measurements)
        self.statistics.add_rewards(measurements)

    def weights(self) -> np.ndarray:
        return self.replica.flat.values.cpu().numpy()

    def warm_up(self) -> None:
        self.optimizer.step()

    def diagnose(self) -> Metrics:
        calibration = self._calibration.calibration()
        return calibration._asdict() if calibration else {}


class TrainOnRollouts(ActorCriticRule):
    """The learner takes the gradient steps, on the rollouts that workers send."""

    def __init__(self, setup: Setup, device: str) -> None:
        super().__init__(setup, device)
        self._step = self.replica.captured(self._gradient_step, self.optimizer.changes)

    def train(self, chunks: Chunks, version: int) -> Metrics:
        stale = any(chunk.version != version for _, chunk in chunks)
        batch, metrics = self.replica.prepare([chunk.payload for _, chunk in chunks], stale=stale)
        return self.learn(batch, version) | mean_metrics([metrics])

    def learn(self, batch: Batch, version: int) -> Metrics:
        return mean_metrics([self._step(*minibatch) for minibatch in self.split(batch, version)])

    def split(self, batch: Batch, version: int) -> Iterator[Batch]:
        """The minibatches of every epoch."""
        rows = self.replica.rows
        parts = list(minibatches(rows, len(batch.advantages) // rows, self.settings, version))
        if len(parts) == 1:
            return iter([batch])
        order = torch.from_numpy(np.concatenate(parts)).to(self.device)
        return map(batch.select, order.split(list(map(len, parts))))

    def warm_up(self) -> None:
        rollout = made_up_rollout(self.model, self.task, self.settings)
        for _ in range(CALLS_UNTIL_CAPTURED):
            self.learn(
                self.replica.prepare([rollout], stale=self.settings.schedule != "sync")[0], 0
            )

    def _gradient_step(self, *fields: Tensor) -> dict[str, Tensor]:
        minibatch = Batch(*fields)
        if self.settings.normalize_advantages:
            minibatch = minibatch._replace(advantages=standardize(minibatch.advantages))
        metrics = self.replica.backward(minibatch)
        return metrics | {"grad_norm": self.optimizer.step()}


def minibatches(
    length: int, num_envs: int, settings: Settings, version: int
) -> Iterator[np.ndarray]:
    """Rows of a time-major batch, for every epoch. Each epoch takes each row once.

    Each minibatch takes equally from all environments, so gradient workers get equal shares.
    With an LSTM it takes whole rollouts of some environments instead, and stays time-major.
    """
    generator = np.random.default_rng([settings.seed, version, Purpose.MINIBATCH])
    rows = np.arange(length * num_envs).reshape(length, num_envs)
    size = settings.minibatch or rows.size
    for _ in range(settings.epochs):
        if settings.lstm:
            shuffled = generator.permutation(rows, axis=1)
            parts = np.array_split(shuffled, math.ceil(num_envs / (size // length)), axis=1)
            yield from (part.ravel() for part in parts)
        else:
            shuffled = generator.permuted(generator.permuted(rows, axis=0), axis=1)
            yield from np.array_split(shuffled.ravel(), math.ceil(rows.size / size))


def standardize(advantages: Tensor) -> Tensor:
    return functional.layer_norm(advantages, advantages.shape, eps=1e-12)


def mean_metrics(steps: Sequence[Mapping[str, Tensor]]) -> Metrics:
    """The mean of each metric over the steps that have it, read from the device in one go."""
    if not (tensors := [value for step in steps for value in step.values()]):
        return {}
    by_name, names = defaultdict(list), (name for step in steps for name in step)
    for name, value in zip(names, torch.stack(tensors).tolist(), strict=True):
        by_name[name].append(value)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
