"""Action heads. They sample from noise that the caller supplies."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmac_dist.envs.actions import ActionLayout
from gmac_dist.networks.torsos import orthogonal

_OPTIONS = 16  # Actions that stand for a policy which has too many to list.
_IMPOSSIBLE = -1e9  # A logit. With minus infinity, the entropy would be NaN.
Masks = Tensor | None
"""[..., A]: the allowed values of the discrete choices. None, or a width of 0, allows all."""


class ActionHead(nn.Module, ABC):
    noise_size: int
    code_size: int

    @abstractmethod
    def logits(self, features: Tensor, masks: Masks = None) -> Tensor:
        """The policy's parameters, as users and exported models see them."""

    def noise(self, uniform: Tensor) -> Tensor:  # [..., noise_size]
        """Turns uniform draws into the noise that `sample` takes. Call it on the CPU."""
        return uniform

    @abstractmethod
    def sample(self, features: Tensor, noise: Tensor, masks: Masks = None) -> Tensor: ...

    @abstractmethod
    def most_likely(self, features: Tensor, masks: Masks = None) -> Tensor: ...

    @abstractmethod
    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Masks = None
    ) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the policy's entropy."""

    @abstractmethod
    def kl(self, old_logits: Tensor, logits: Tensor) -> Tensor:
        """KL(old policy || new policy), exactly."""

    @abstractmethod
    def encode(self, actions: Tensor) -> Tensor:  # [..., code_size]
        """Encodes actions as a network's input."""

    @abstractmethod
    def options(self, features: Tensor, masks: Masks = None) -> tuple[Tensor, Tensor]:
        """Encoded actions [..., K, code_size] and their weights, for a mean under the policy."""


class LinearHead(ActionHead):
    def __init__(self, features: int, outputs: int, noise_size: int, code_size: int) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, outputs), gain=0.1)
        self.noise_size, self.code_size = noise_size, code_size

    def logits(self, features: Tensor, masks: Masks = None) -> Tensor:
        outputs = self._outputs(features)
        if masks is None or not masks.shape[-1]:
            return outputs
        return outputs.where(masks, _IMPOSSIBLE)

    def _outputs(self, features: Tensor) -> Tensor:
        """The last layer's output. With separate torsos, it takes only the actor's features."""
        linear = self.linear
        width = linear.in_features
        return linear(features if features.shape[-1] == width else features[..., :width])


class CategoricalHead(LinearHead):
    def __init__(self, features: int, choices: int) -> None:
        super().__init__(features, choices, noise_size=choices, code_size=choices)

    def sample(self, features: Tensor, noise: Tensor, masks: Masks = None) -> Tensor:
        return _gumbel_max(self.logits(features, masks), noise)

    def most_likely(self, features: Tensor, masks: Masks = None) -> Tensor:
        return self.logits(features, masks).argmax(-1)

    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Masks = None
    ) -> tuple[Tensor, Tensor]:
        return _evaluate_choice(self.logits(features, masks), actions)

    def kl(self, old_logits: Tensor, logits: Tensor) -> Tensor:
        return _choice_kl(old_logits, logits)

    def encode(self, actions: Tensor) -> Tensor:
        return _one_hot(actions, self.code_size)

    def options(self, features: Tensor, masks: Masks = None) -> tuple[Tensor, Tensor]:
        every = torch.arange(self.code_size, device=features.device)
        return self.encode(every), self.logits(features, masks).softmax(-1)


class MultiCategoricalHead(LinearHead):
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

    def sample(self, features: Tensor, noise: Tensor, masks: Masks = None) -> Tensor:
        table = self._table(self.logits(features, masks))
        return _gumbel_max(table, noise.unflatten(-1, self.places.shape))

    def most_likely(self, features: Tensor, masks: Masks = None) -> Tensor:
        return self._table(self.logits(features, masks)).argmax(-1)

    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Masks = None
    ) -> tuple[Tensor, Tensor]:
        log_probs, entropies = _evaluate_choice(self._table(self.logits(features, masks)), actions)
        return log_probs.sum(-1), entropies.sum(-1)

    def kl(self, old_logits: Tensor, logits: Tensor) -> Tensor:
        return _choice_kl(self._table(old_logits), self._table(logits)).sum(-1)

    def encode(self, actions: Tensor) -> Tensor:
        return _one_hot(actions, self.places.shape[1]).flatten(-2)

    def options(self, features: Tensor, masks: Masks = None) -> tuple[Tensor, Tensor]:
        masks = None if masks is None else masks.unsqueeze(-2)
        actions = self.sample(features.unsqueeze(-2), self.spread_noise, masks)
        return self.encode(actions), features.new_full((_OPTIONS,), 1 / _OPTIONS)

    def _table(self, logits: Tensor) -> Tensor:
        logits = functional.pad(logits, (0, 1), value=_IMPOSSIBLE)
        return logits.index_select(-1, self.places.flatten()).unflatten(-1, self.places.shape)


class GaussianHead(LinearHead):
    """Independent normals, which `ActionLayout.decode` bounds.

    Given a first `std`, their widths are learnt but the same in every state.
    """

    MIN_VARIANCE = 0.0025  # Of a width that depends on the state.
    spread_normals: Tensor

    def __init__(self, features: int, dimensions: int, std: float | None, seed: int = 0) -> None:
        outputs = dimensions if std else 2 * dimensions
        super().__init__(features, outputs, noise_size=dimensions, code_size=dimensions)
        self.log_std = nn.Parameter(torch.full((dimensions,), math.log(std))) if std else None
        if std:
            self.linear.weight.data *= 0.1  # So that the first actions are noise alone.
        normals = torch.special.ndtri(_evenly_spread(dimensions, seed))
        self.register_buffer("spread_normals", normals, persistent=False)

    def logits(self, features: Tensor, masks: Masks = None) -> Tensor:
        mean, variance = self._normal(features)
        return torch.cat([mean, variance.log() / 2], -1)

    def noise(self, uniform: Tensor) -> Tensor:
        return torch.erfinv(2 * uniform - 1)  # CUDA would have to compile it at run time.

    def sample(self, features: Tensor, noise: Tensor, masks: Masks = None) -> Tensor:
        mean, variance = self._normal(features)
        return mean + variance.sqrt() * math.sqrt(2) * noise

    def most_likely(self, features: Tensor, masks: Masks = None) -> Tensor:
        return self._normal(features)[0]

    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Masks = None
    ) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features)
        log_scale = (2 * math.pi * variance).log()
        log_probs = -0.5 * ((actions - mean).square() / variance + log_scale)
        return log_probs.sum(-1), 0.5 * (log_scale + 1).sum(-1)

    def kl(self, old_logits: Tensor, logits: Tensor) -> Tensor:
        (old_mean, old_log_std), (mean, log_std) = old_logits.chunk(2, -1), logits.chunk(2, -1)
        log_ratio = 2 * (old_log_std - log_std)
        shift = (mean - old_mean) * (-log_std).exp()
        return (log_ratio.expm1() - log_ratio + shift.square()).sum(-1) / 2

    def encode(self, actions: Tensor) -> Tensor:
        return actions

    def options(self, features: Tensor, masks: Masks = None) -> tuple[Tensor, Tensor]:
        mean, variance = self._normal(features.unsqueeze(-2))
        actions = mean + variance.sqrt() * self.spread_normals
        return actions, features.new_full((_OPTIONS,), 1 / _OPTIONS)

    def _normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(features)
        if self.log_std is not None:
            return outputs, (2 * self.log_std).exp().expand_as(outputs)
        mean, spread = outputs.chunk(2, -1)
        return mean, functional.softplus(spread) + self.MIN_VARIANCE


class MixedHead(ActionHead):
    """Discrete choices and continuous numbers, independent of each other. Actions are floats."""

    def __init__(self, discrete: MultiCategoricalHead, continuous: GaussianHead) -> None:
        super().__init__()
        self.discrete, self.continuous = discrete, continuous
        self.noise_size = discrete.noise_size + continuous.noise_size
        self.code_size = discrete.code_size + continuous.code_size

    def logits(self, features: Tensor, masks: Masks = None) -> Tensor:
        return _joined(self.discrete.logits(features, masks), self.continuous.logits(features))

    def noise(self, uniform: Tensor) -> Tensor:
        for_choices, for_numbers = self._split(uniform)
        return _joined(for_choices, self.continuous.noise(for_numbers))

    def sample(self, features: Tensor, noise: Tensor, masks: Masks = None) -> Tensor:
        for_choices, for_numbers = self._split(noise)
        choices = self.discrete.sample(features, for_choices, masks)
        return _joined(choices, self.continuous.sample(features, for_numbers))

    def most_likely(self, features: Tensor, masks: Masks = None) -> Tensor:
        choices = self.discrete.most_likely(features, masks)
        return _joined(choices, self.continuous.most_likely(features))

    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Masks = None
    ) -> tuple[Tensor, Tensor]:
        choices, numbers = self._split(actions)
        log_probs, entropy = self.discrete.evaluate_actions(features, choices.long(), masks)
        log_densities, more_entropy = self.continuous.evaluate_actions(features, numbers)
        return log_probs + log_densities, entropy + more_entropy

    def kl(self, old_logits: Tensor, logits: Tensor) -> Tensor:
        old, new = (self._split(each, per_dimension=2) for each in (old_logits, logits))
        return self.discrete.kl(old[0], new[0]) + self.continuous.kl(old[1], new[1])

    def encode(self, actions: Tensor) -> Tensor:
        choices, numbers = self._split(actions)
        return _joined(self.discrete.encode(choices.long()), numbers)

    def options(self, features: Tensor, masks: Masks = None) -> tuple[Tensor, Tensor]:
        choices, weights = self.discrete.options(features, masks)
        return _joined(choices, self.continuous.options(features)[0]), weights

    def _split(self, both: Tensor, per_dimension: int = 1) -> tuple[Tensor, Tensor]:
        width = per_dimension * self.continuous.code_size
        return both[..., :-width], both[..., -width:]


def build_action_head(features: int, actions: ActionLayout, std: float | None) -> ActionHead:
    if not actions.shape:
        return CategoricalHead(features, *actions.choices)
    if not actions.choices:
        return GaussianHead(features, actions.dimensions, std)
    discrete = MultiCategoricalHead(features, actions.choices)
    if not actions.dimensions:
        return discrete
    # With the same seed, the options of the two parts could be correlated.
    return MixedHead(discrete, GaussianHead(features, actions.dimensions, std, seed=1))


def _joined(discrete: Tensor, continuous: Tensor) -> Tensor:
    return torch.cat([discrete.to(continuous.dtype), continuous], -1)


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


def _evenly_spread(dimensions: int, seed: int = 0) -> Tensor:  # [_OPTIONS, dimensions]
    """A Latin hypercube of uniform noise, always the same one."""
    draws = torch.rand(_OPTIONS, dimensions, generator=torch.Generator().manual_seed(seed))
    return (draws.argsort(0) + 0.5) / _OPTIONS
