"""Action heads. They sample from uniform noise that the caller supplies."""

import math
from abc import ABC, abstractmethod

import torch
from gymnasium.spaces import Discrete, Space, flatdim
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.agent.torsos import orthogonal


class ActionHead(nn.Module, ABC):
    def __init__(self, features: int, outputs: int, noise_size: int) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, outputs), gain=0.1)
        self.noise_size = noise_size

    @abstractmethod
    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        """Noise that is 0.5 throughout gives the most likely action."""

    @abstractmethod
    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the policy's entropy."""


class CategoricalHead(ActionHead):
    def __init__(self, features: int, choices: int) -> None:
        super().__init__(features, choices, noise_size=choices)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        return (self.linear(features) - noise.log().neg_().log_()).argmax(-1)  # Gumbel-max.

    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.linear(features).log_softmax(-1)
        taken = log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
        return taken, -(log_probs.exp() * log_probs).sum(-1)


class GaussianHead(ActionHead):
    """Independent normals whose variance depends on the state. `Spaces.decode` bounds them."""

    MIN_VARIANCE = 0.0025

    def __init__(self, features: int, dimensions: int) -> None:
        super().__init__(features, 2 * dimensions, noise_size=dimensions)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        mean, variance = self._normal(features)
        return mean + variance.sqrt() * math.sqrt(2) * torch.erfinv(2 * noise - 1)

    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features)
        log_scale = (2 * math.pi * variance).log()
        log_probs = -0.5 * ((actions - mean).square() / variance + log_scale)
        return log_probs.sum(-1), 0.5 * (log_scale + 1).sum(-1)

    def _normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.linear(features).chunk(2, -1)
        return mean, functional.softplus(spread) + self.MIN_VARIANCE


def build_action_head(features: int, space: Space) -> ActionHead:
    head = CategoricalHead if isinstance(space, Discrete) else GaussianHead
    return head(features, flatdim(space))
