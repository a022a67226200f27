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
    """A rollout as a critic sees it."""

    transitions: Transitions
    predictions: Tensor  # [T, B, P]
    next_predictions: Tensor  # [T, B, P], for the state each step led to, before any reset
    returns: Tensor  # [T, B], the run's kind of target, from the critic's mean
    keys: Tensor  # [T, B], see `rl.noise`
    actions: Tensor | None = None  # [T, B, A], one-hot if they are discrete


class Critic(nn.Module, ABC):
    """Maps features to a prediction: P numbers per state, whose meaning is the critic's own."""

    @abstractmethod
    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:  # [..., F], [...]
        """A critic that draws random numbers takes them from `keys`. Without, it draws none."""

    @abstractmethod
    def distribution(self, predictions: Tensor) -> GaussianMixture:
        """The return that a prediction stands for."""

    @abstractmethod
    def targets(self, experience: Experience) -> Tensor:  # [T, B, ...]
        """What to regress on. Computed once per batch, without gradient."""

    @abstractmethod
    def loss(self, features: Tensor, targets: Tensor) -> Tensor:  # [N]
        """The loss of each sample."""


def sr_lambda_targets(
    experience: Experience, draw: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:  # [T, B, C, M]
    """`draw` makes particles [T, B, C, M] from predictions and keys."""

    def with_noise(predictions: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        particles = draw(predictions, keys)
        return particles, uniform(keys, Purpose.REPLACEMENT, particles.shape[-1])

    transitions, keys, fallback = experience.transitions, experience.keys, None
    if transitions.ratios is not None:
        fallback = with_noise(experience.predictions, child(keys, Purpose.CORRECTION))
    return sr_lambda(transitions, *with_noise(experience.next_predictions, keys), fallback)
