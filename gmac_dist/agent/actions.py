"""Action heads. They sample from uniform noise that the caller supplies."""

import math
from abc import ABC, abstractmethod

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.agent.torsos import orthogonal
from gmac_dist.envs.spaces import Spaces


class ActionHead(nn.Module, ABC):
    def __init__(self, features: int, outputs: int, noise_size: int) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, outputs), gain=0.1)
        self.noise_size = noise_size

    def logits(self, features: Tensor) -> Tensor:
        """The policy's parameters, as users and exported models see them."""
        return self.linear(features)

    @abstractmethod
    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        """`noise` is [..., noise_size]."""

    @abstractmethod
    def most_likely(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the policy's entropy."""


class CategoricalHead(ActionHead):
    def __init__(self, features: int, choices: int) -> None:
        super().__init__(features, choices, noise_size=choices)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        return _gumbel_max(self.linear(features), noise)

    def most_likely(self, features: Tensor) -> Tensor:
        return self.linear(features).argmax(-1)

    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return _assess_choice(self.linear(features), actions)


class MultiCategoricalHead(ActionHead):
    """Independent choices. Each is padded to the longest, so that all are made at once."""

    places: Tensor

    def __init__(self, features: int, choices: list[int]) -> None:
        super().__init__(features, sum(choices), noise_size=len(choices) * max(choices))
        own = list(torch.arange(sum(choices)).split(choices))
        places = nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=sum(choices))
        self.register_buffer("places", places, persistent=False)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        return _gumbel_max(self._padded(features), noise.unflatten(-1, self.places.shape))

    def most_likely(self, features: Tensor) -> Tensor:
        return self._padded(features).argmax(-1)

    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, entropies = _assess_choice(self._padded(features), actions)
        return log_probs.sum(-1), entropies.sum(-1)

    def _padded(self, features: Tensor) -> Tensor:
        logits = functional.pad(self.linear(features), (0, 1), value=-1e9)
        return logits.index_select(-1, self.places.flatten()).unflatten(-1, self.places.shape)


def _gumbel_max(logits: Tensor, noise: Tensor) -> Tensor:
    return (logits - noise.log().neg_().log_()).argmax(-1)


def _assess_choice(logits: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1)
    taken = log_probs.gather(-1, choices.unsqueeze(-1)).squeeze(-1)
    return taken, -(log_probs.exp() * log_probs).sum(-1)


class GaussianHead(ActionHead):
    """Independent normals whose variance depends on the state. `Spaces.decode` bounds them."""

    MIN_VARIANCE = 0.0025

    def __init__(self, features: int, dimensions: int) -> None:
        super().__init__(features, 2 * dimensions, noise_size=dimensions)

    def logits(self, features: Tensor) -> Tensor:
        mean, variance = self._normal(features)
        return torch.cat([mean, variance.log() / 2], -1)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        mean, variance = self._normal(features)
        return mean + variance.sqrt() * math.sqrt(2) * torch.erfinv(2 * noise - 1)

    def most_likely(self, features: Tensor) -> Tensor:
        return self._normal(features)[0]

    def assess(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features)
        log_scale = (2 * math.pi * variance).log()
        log_probs = -0.5 * ((actions - mean).square() / variance + log_scale)
        return log_probs.sum(-1), 0.5 * (log_scale + 1).sum(-1)

    def _normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.linear(features).chunk(2, -1)
        return mean, functional.softplus(spread) + self.MIN_VARIANCE


def build_action_head(features: int, spaces: Spaces) -> ActionHead:
    if spaces.choices is None:
        return GaussianHead(features, flatdim(spaces.action))
    head = MultiCategoricalHead if spaces.choices.ndim else CategoricalHead
    return head(features, spaces.choices.tolist())
