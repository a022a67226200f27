"""Action heads. They sample from noise that the caller supplies."""

import math
from abc import ABC, abstractmethod

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.envs.spaces import Spaces
from gmac_dist.networks.torsos import orthogonal

_OPTIONS = 16  # Actions that stand for a policy which has too many to list.


class ActionHead(nn.Module, ABC):
    def __init__(self, features: int, outputs: int, noise_size: int, code_size: int) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, outputs), gain=0.1)
        self.noise_size, self.code_size = noise_size, code_size

    def logits(self, features: Tensor) -> Tensor:
        """The policy's parameters, as users and exported models see them."""
        return self._outputs(features)

    def noise(self, uniform: Tensor) -> Tensor:  # [..., noise_size]
        """Turns uniform draws into the noise that `sample` takes. Call it on the CPU."""
        return uniform

    @abstractmethod
    def sample(self, features: Tensor, noise: Tensor) -> Tensor: ...

    @abstractmethod
    def most_likely(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def evaluate_actions(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the policy's entropy."""

    @abstractmethod
    def kl_from(self, old_logits: Tensor, features: Tensor) -> Tensor:
        """KL(old policy || this one), exactly."""

    @abstractmethod
    def encode(self, actions: Tensor) -> Tensor:  # [..., code_size]
        """Encodes actions as a network's input."""

    @abstractmethod
    def options(self, features: Tensor) -> tuple[Tensor, Tensor]:  # [..., K, code_size], [..., K]
        """Encoded actions and their weights, for taking a mean under the policy."""

    def _outputs(self, features: Tensor) -> Tensor:
        """The last layer's output. With separate torsos, it takes only the actor's features."""
        linear = self.linear
        width = linear.in_features
        return linear(features if features.shape[-1] == width else features[..., :width])


class CategoricalHead(ActionHead):
    def __init__(self, features: int, choices: int) -> None:
        super().__init__(features, choices, noise_size=choices, code_size=choices)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        return _gumbel_max(self._outputs(features), noise)

    def most_likely(self, features: Tensor) -> Tensor:
        return self._outputs(features).argmax(-1)

    def evaluate_actions(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return _evaluate_choice(self._outputs(features), actions)

    def kl_from(self, old_logits: Tensor, features: Tensor) -> Tensor:
        return _choice_kl(old_logits, self._outputs(features))

    def encode(self, actions: Tensor) -> Tensor:
        return _one_hot(actions, self.code_size)

    def options(self, features: Tensor) -> tuple[Tensor, Tensor]:
        every = torch.arange(self.code_size, device=features.device)
        return self.encode(every), self._outputs(features).softmax(-1)


class MultiCategoricalHead(ActionHead):
    """Independent choices. Each is padded to the longest, so that all are made at once."""

    places: Tensor
    spread_noise: Tensor

    def __init__(self, features: int, choices: list[int]) -> None:
        padded = len(choices) * max(choices)
        super().__init__(features, sum(choices), noise_size=padded, code_size=padded)
        own = list(torch.arange(sum(choices)).split(choices))
        places = nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=sum(choices))
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("spread_noise", _evenly_spread(padded), persistent=False)

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        return _gumbel_max(self._table(features), noise.unflatten(-1, self.places.shape))

    def most_likely(self, features: Tensor) -> Tensor:
        return self._table(features).argmax(-1)

    def evaluate_actions(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, entropies = _evaluate_choice(self._table(features), actions)
        return log_probs.sum(-1), entropies.sum(-1)

    def kl_from(self, old_logits: Tensor, features: Tensor) -> Tensor:
        return _choice_kl(self._padded(old_logits), self._table(features)).sum(-1)

    def encode(self, actions: Tensor) -> Tensor:
        return _one_hot(actions, self.places.shape[1]).flatten(-2)

    def options(self, features: Tensor) -> tuple[Tensor, Tensor]:
        actions = self.sample(features.unsqueeze(-2), self.spread_noise)
        return self.encode(actions), features.new_full((_OPTIONS,), 1 / _OPTIONS)

    def _table(self, features: Tensor) -> Tensor:
        return self._padded(self._outputs(features))

    def _padded(self, logits: Tensor) -> Tensor:
        logits = functional.pad(logits, (0, 1), value=-1e9)
        return logits.index_select(-1, self.places.flatten()).unflatten(-1, self.places.shape)


class GaussianHead(ActionHead):
    """Independent normals whose variance depends on the state. `Spaces.decode` bounds them."""

    MIN_VARIANCE = 0.0025
    spread_normals: Tensor

    def __init__(self, features: int, dimensions: int) -> None:
        super().__init__(features, 2 * dimensions, noise_size=dimensions, code_size=dimensions)
        normals = torch.special.ndtri(_evenly_spread(dimensions))
        self.register_buffer("spread_normals", normals, persistent=False)

    def logits(self, features: Tensor) -> Tensor:
        mean, variance = self._normal(features)
        return torch.cat([mean, variance.log() / 2], -1)

    def noise(self, uniform: Tensor) -> Tensor:
        return torch.erfinv(2 * uniform - 1)  # CUDA would have to compile it at run time.

    def sample(self, features: Tensor, noise: Tensor) -> Tensor:
        mean, variance = self._normal(features)
        return mean + variance.sqrt() * math.sqrt(2) * noise

    def most_likely(self, features: Tensor) -> Tensor:
        return self._normal(features)[0]

    def evaluate_actions(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features)
        log_scale = (2 * math.pi * variance).log()
        log_probs = -0.5 * ((actions - mean).square() / variance + log_scale)
        return log_probs.sum(-1), 0.5 * (log_scale + 1).sum(-1)

    def kl_from(self, old_logits: Tensor, features: Tensor) -> Tensor:
        (old_mean, old_log_spread) = old_logits.chunk(2, -1)
        (mean, variance) = self._normal(features)
        log_ratio = 2 * old_log_spread - variance.log()
        return (log_ratio.expm1() - log_ratio + (mean - old_mean).square() / variance).sum(-1) / 2

    def encode(self, actions: Tensor) -> Tensor:
        return actions

    def options(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features.unsqueeze(-2))
        actions = mean + variance.sqrt() * self.spread_normals
        return actions, features.new_full((_OPTIONS,), 1 / _OPTIONS)

    def _normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self._outputs(features).chunk(2, -1)
        return mean, functional.softplus(spread) + self.MIN_VARIANCE


def build_action_head(features: int, spaces: Spaces) -> ActionHead:
    if spaces.choices is None:
        return GaussianHead(features, flatdim(spaces.action))
    head = MultiCategoricalHead if spaces.choices.ndim else CategoricalHead
    return head(features, spaces.choices.tolist())


def _gumbel_max(logits: Tensor, noise: Tensor) -> Tensor:
    return (logits - noise.log().neg_().log_()).argmax(-1)


def _evaluate_choice(logits: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1)
    taken = log_probs.gather(-1, choices.unsqueeze(-1)).squeeze(-1)
    return taken, -(log_probs.exp() * log_probs).sum(-1)


def _choice_kl(old_logits: Tensor, logits: Tensor) -> Tensor:
    old = old_logits.log_softmax(-1)
    return (old.exp() * (old - logits.log_softmax(-1))).sum(-1)


def _one_hot(choices: Tensor, count: int) -> Tensor:
    return (choices.unsqueeze(-1) == torch.arange(count, device=choices.device)).float()


def _evenly_spread(dimensions: int) -> Tensor:  # [_OPTIONS, dimensions]
    """A Latin hypercube of uniform noise, always the same one."""
    draws = torch.rand(_OPTIONS, dimensions, generator=torch.Generator().manual_seed(0))
    return (draws.argsort(0) + 0.5) / _OPTIONS
