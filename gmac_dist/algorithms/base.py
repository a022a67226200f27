"""What every algorithm provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from gmac_dist.config import Settings
from gmac_dist.engine.messages import EVAL_COLUMN, FIRST_COLUMNS, LAST_COLUMNS
from gmac_dist.envs.task import Task
from gmac_dist.errors import TrainingError
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.own import OwnParts
from gmac_dist.networks.torsos import TwinTorsos
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.returns import Transitions

_RUNS_COLUMNS = (*FIRST_COLUMNS, *LAST_COLUMNS, EVAL_COLUMN)


class Trajectories(NamedTuple):
    """A rollout of `T` steps in `B` environments, as `Algorithm.advantages` receives it.

    Rewards and values are in the units of training: they are clipped or normalised if the run clips
    or normalises rewards.
    """

    transitions: Transitions
    """The `rewards`, `discounts` and `traces`, each `[T, B]`.

    A discount is gamma, or zero where the episode terminated. A trace is lambda, or zero where the
    episode or the rollout ended.
    """
    values: Tensor
    """`[T, B]`: the critic's expected return from each state."""
    next_values: Tensor
    """`[T, B]`: the expected return from the state that each step led to, before any reset."""
    distributions: GaussianMixture
    """`[T, B]`: the critic's whole distribution of the return from each state."""
    next_distributions: GaussianMixture
    """`[T, B]`: the distribution of the return from the state that each step led to."""


class Batch(NamedTuple):
    """A minibatch of `N` steps, as `Algorithm.loss` receives it. Nothing in it has a gradient."""

    observations: Tensor
    """`[N, ...]`: the observations as they are stored, before they are normalised."""
    actions: Tensor
    """`[N, ...]`: the policy's samples, before they are moved into the action space's bounds."""
    rewards: Tensor
    """`[N]`: the rewards, clipped or normalised if the run does that."""
    log_probs: Tensor
    """`[N]`: the actions' log-probabilities under the policy that took them."""
    start_log_probs: Tensor
    """`[N]`: the actions' log-probabilities under the policy at the start of this update.

    They differ from `log_probs` only if the rollout was collected with older weights.
    """
    advantages: Tensor
    """`[N]`: from `Algorithm.advantages`, standardised if `normalize_advantages` is set."""
    targets: Tensor
    """`[N, ...]`: the critic's training targets. For GMAC's critic, the SR(lambda) particles."""
    lstm_states: Tensor
    """`[N, 2 * lstm]`: the LSTM's state at the start of the step's rollout."""
    episode_starts: Tensor
    """`[N]`: whether the step is the first of its episode."""
    action_masks: Tensor
    """`[N, A]`: the actions that were allowed. `A` is 0 if the run has no masks."""

    def select(self, rows: Tensor) -> "Batch":
        """A batch of only the steps with these indices."""
        return Batch(*(field.index_select(0, rows) for field in self))


class Outputs:
    """The current model's outputs for a minibatch of `N` steps, with gradients.

    Each is computed when it is first used.
    """

    def __init__(self, model: ActorCritic, batch: Batch, rollout_length: int) -> None:
        self._model, self._batch, self._length = model, batch, rollout_length

    @cached_property
    def features(self) -> Tensor:
        """`[N, model.feature_size]`: the action head's input. A head of your own can share it."""
        model, batch = self._model, self._batch
        if isinstance(model.torso, TwinTorsos):
            return model(batch.observations, model.torso.actor)
        features = model(batch.observations)
        if not model.lstm:
            return features
        # The minibatch is then whole rollouts of some environments, in time-major order.
        fields = features, batch.lstm_states, batch.episode_starts
        features, states, starts = (field.unflatten(0, (self._length, -1)) for field in fields)
        return model.unroll(features, states[0], starts)[0].flatten(0, 1)

    @cached_property
    def critic_features(self) -> Tensor:
        """`[N, model.feature_size]`: the critic's input. On a shared torso, it is `features`."""
        if isinstance(torso := self._model.torso, TwinTorsos):
            return self._model(self._batch.observations, torso.critic)
        return self.features

    @property
    def log_probs(self) -> Tensor:
        """`[N]`: the log-probabilities of `batch.actions` under the current policy."""
        return self._evaluated[0]

    @property
    def entropy(self) -> Tensor:
        """`[N]`: the current policy's entropy in each state."""
        return self._evaluated[1]

    @cached_property
    def logits(self) -> Tensor:
        """`[N, A]`: the parameters of the action distribution, as in `Policy.logits`."""
        return self._model.actor.logits(self.features, self._batch.action_masks)

    @cached_property
    def critic_loss(self) -> Tensor:
        """`[N]`: the critic's loss on `batch.targets`. For GMAC's critic, the energy distance."""
        return self._model.critic.loss(self.critic_features, self._batch.targets)

    @cached_property
    def _evaluated(self) -> tuple[Tensor, Tensor]:
        actor, batch = self._model.actor, self._batch
        return actor.evaluate_actions(self.features, batch.actions, batch.action_masks)


class Algorithm(nn.Module, ABC):
    """The base class of all algorithms: a loss, an advantage estimator and default settings.

    To write your own, subclass `PPO`, `A2C` or another algorithm, and override `loss` or
    `advantages`. A class attribute such as `kl_weight: float = 1.0` becomes a setting. Modules that
    the algorithm holds are trained and saved with the model. The learner and every gradient worker
    each have their own instance, so keep no other state in it.
    """

    capturable: ClassVar[bool] = False
    """Whether a GPU may replay the training step as a CUDA graph, without running its Python.

    It is not inherited. Set it in your class only if its Python does the same on every call.
    """
    reads: ClassVar[frozenset[str]] = frozenset()
    """The algorithm-specific settings that it uses, such as `clip` or `target_kl`."""
    update_rule: ClassVar[str] = "algorithms.update:TrainOnRollouts"
    """The built-in class that turns a batch into new weights. Only TRPO needs its own."""

    model: ActorCritic
    """The network, with its `actor`, its `critic` and its `feature_size`."""
    settings: Settings
    """The run's settings, such as `settings.clip`."""
    progress: float
    """The fraction of the run's `steps` taken so far, from 0 to 1. Use it for annealing."""

    def __init__(self, model: ActorCritic, settings: Settings) -> None:
        super().__init__()
        vars(self).update(settings.algo_settings, model=model)  # The model is not a submodule.
        self.settings, self.progress = settings, 0.0
        self.logged: dict[str, Tensor] = {}

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """Default values, by name, for the settings that the user does not give.

        `preset` is `"cpu"`, `"gpu"` or `"paper"`. `images` says whether observations hold images or
        grids.
        """
        return {}

    @classmethod
    def vector_defaults(cls, continuous: bool) -> dict[str, Any]:
        """Defaults for vector observations that depend on whether any action is continuous.

        Those of `defaults` win over them, and the `paper` preset does not use them.
        """
        return {}

    @classmethod
    def refusals(cls, settings: Settings) -> Iterator[str]:
        """Yields a sentence for each reason why it cannot train with these settings."""
        yield from ()

    def transitions(self, transitions: Transitions, log_ratios: Tensor) -> Transitions:
        """Adjusts the transitions before advantages and the critic's targets are computed.

        `log_ratios` has shape `[T, B]`. It holds each action's log-probability under the learner's
        policy, minus that under the policy that acted. By default nothing changes.
        """
        return transitions

    @abstractmethod
    def advantages(self, trajectories: Trajectories) -> Tensor:
        """Returns the advantages, `[T, B]`. It is called once per batch, without gradients."""

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Returns the scalar loss to minimise, as a mean over the minibatch.

        It is called for each optimiser step.
        """

    def log(self, name: str, value: Tensor | float) -> None:
        """Adds the mean of `value` to `metrics.csv`, TensorBoard and the report, under `name`."""
        if not name.isidentifier() or name in _RUNS_COLUMNS:
            raise TrainingError(
                f"Cannot log {name!r}. A name is made of letters, digits and underscores, and is "
                f"none of {', '.join(_RUNS_COLUMNS)}."
            )
        if not isinstance(value, Tensor):
            value = self.model.normalizer.reward_gain.new_full((), float(value))
        self.logged[name] = value.detach().float().mean()


@dataclass(frozen=True)
class Setup:
    """Everything needed to build an actor-critic and its environments, in any process."""

    settings: Settings
    task: Task
    precision: str
    own: OwnParts
    algorithm: type[Algorithm]
    eager: bool = False

    @property
    def ragged(self) -> bool:
        """Whether a rollout has steps that do not count, so that batches vary in size."""
        return self.settings.whole_episodes or self.task.skips_steps
