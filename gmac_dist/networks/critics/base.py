"""What every critic provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.noise import Purpose, child, uniform
from gmac_dist.rl.returns import Transitions
from gmac_dist.rl.sr_lambda import sr_lambda


class Experience(NamedTuple):
    """A rollout of `T` steps in `B` environments, as `Critic.targets` receives it."""

    transitions: Transitions
    """The `rewards`, `discounts` and `traces`, each `[T, B]`, as in `Trajectories`."""
    predictions: Tensor
    """`[T, B, P]`: the critic's prediction for each state."""
    next_predictions: Tensor
    """`[T, B, P]`: its prediction for the state that each step led to, before any reset."""
    returns: Tensor
    """`[T, B]`: scalar targets, such as lambda-returns, bootstrapped from the critic's mean."""
    keys: Tensor
    """`[T, B]`: an integer for each step, from which to derive repeatable random numbers."""
    actions: Tensor | None = None
    """`[T, B, A]`: the actions that were taken, one-hot if they are discrete."""


class Critic(nn.Module, ABC):
    """The base class of critics. A critic maps features to a prediction of `P` numbers per state.

    What the numbers mean is up to the critic. Yours is built as `MyCritic(features, settings)`,
    where `features` is the size of its input, and must implement all four methods.
    """

    @abstractmethod
    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:  # [..., F], [...]
        """Maps features `[..., F]` to predictions `[..., P]`.

        A critic that needs random numbers derives them from `keys`, which has one integer per
        state. If `keys` is `None`, it must be deterministic.
        """

    @abstractmethod
    def distribution(self, predictions: Tensor) -> GaussianMixture:
        """The distribution of the return that each prediction stands for."""

    @abstractmethod
    def targets(self, experience: Experience) -> Tensor:  # [T, B, ...]
        """The training targets, `[T, B, ...]`. It is called once per batch, without gradients."""

    @abstractmethod
    def loss(self, features: Tensor, targets: Tensor) -> Tensor:  # [N]
        """The loss of each sample, `[N]`, from features `[N, F]` and their rows of the targets."""


def sr_lambda_targets(
    experience: Experience, draw: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:  # [T, B, C, M]
    """SR(lambda) targets for a distributional critic, as particles of shape `[T, B, C, M]`.

    `draw(predictions, keys)` must return `M` particles per state, in that same shape. A particle is
    a plain sample if `C` is 1, and a Gaussian's mean and variance if `C` is 2.
    """

    def with_noise(predictions: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        particles = draw(predictions, keys)
        return particles, uniform(keys, Purpose.REPLACEMENT, particles.shape[-1])

    transitions, keys, fallback = experience.transitions, experience.keys, None
    if transitions.ratios is not None:
        fallback = with_noise(experience.predictions, child(keys, Purpose.CORRECTION))
    return sr_lambda(transitions, *with_noise(experience.next_predictions, keys), fallback)
