"""What every critic provides."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.returns import Transitions


class Experience(NamedTuple):
    """A rollout as a critic sees it."""

    transitions: Transitions
    predictions: Tensor  # [T, B, P]
    next_predictions: Tensor  # [T, B, P], for the state each step led to, before any reset
    returns: Tensor  # [T, B], TD(lambda) returns of the critic's mean
    keys: Tensor  # [T, B], see `rl.noise`


class Critic(nn.Module, ABC):
    """Maps features to a prediction: P numbers per state, whose meaning is the critic's own."""

    @abstractmethod
    def distribution(self, predictions: Tensor) -> GaussianMixture:
        """The return that a prediction stands for."""

    @abstractmethod
    def targets(self, experience: Experience) -> Tensor:  # [T, B, ...]
        """What to regress on. Computed once per batch, without gradient."""

    @abstractmethod
    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:  # [N]
        """The loss of each sample."""
