"""A trained agent, for use outside training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.model import ActorCritic
from gmac_dist.config import Settings
from gmac_dist.envs.observations import Leaf
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError
from gmac_dist.rl.mixture import GaussianMixture


class Policy:
    """Takes observations as the environment gives them: one, or a batch along a first axis.

    For Atari that is a uint8 stack of shape (4, 84, 84), oldest frame first. A batch of Dict or
    Tuple observations is a dict or tuple of batches.

    `memory` matters only with an LSTM. It is what `step` last returned, or None as a game begins.
    """

    def __init__(self, model: ActorCritic, spaces: Spaces, settings: Settings) -> None:
        self.model, self.spaces, self.settings = model, spaces, settings
        self._generator = torch.Generator().manual_seed(settings.seed)

    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """A member of the action space: a sample of the policy, or its most likely action."""
        if self.settings.lstm:
            raise RefusedError(
                "This policy has an LSTM. Use action, memory = policy.step(observation, memory), "
                "with memory=None as each game begins."
            )
        return self.step(observation, greedy=greedy)[0]

    @torch.no_grad()
    def step(
        self, observation: Any, memory: Tensor | None = None, *, greedy: bool = False
    ) -> tuple[Any, Tensor]:
        """The action, and the memory to pass with the next observation."""
        features, memory = self._features(observation, memory)
        actor = self.model.actor
        if greedy:
            chosen = actor.most_likely(features).numpy()
        else:
            noise = torch.empty(*features.shape[:-1], actor.noise_size)
            noise.uniform_(1e-7, 1 - 1e-7, generator=self._generator)
            chosen = actor.sample(features, noise).numpy()
        if features.ndim == 1:
            return self.spaces.each(self.spaces.decode(chosen[None]))[0], memory
        return self.spaces.decode(chosen), memory

    @torch.no_grad()
    def logits(self, observation: Any, memory: Tensor | None = None) -> Tensor:
        """Of each choice, part after part. For a Box, the means and then the log deviations."""
        return self.model.actor.logits(self._features(observation, memory)[0])

    @torch.no_grad()
    def value_distribution(self, observation: Any, memory: Tensor | None = None) -> GaussianMixture:
        """The discounted return that the critic expects, in the environment's reward units.

        Rewards count by their sign if the run clipped them. A scalar critic gives a point mass,
        and a quantile critic one at each of its evenly spaced quantiles.
        """
        if not self.settings.has_critic:
            raise RefusedError("The run has no critic, and so no value distribution.")
        return self.model.forecast(self._features(observation, memory)[0])

    def _features(self, observation: Any, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        layout = self.spaces.layout
        values = [_value_of(leaf, observation) for leaf in layout.leaves]
        single = values[0].shape == layout.leaves[0].space.shape
        for leaf, value in zip(layout.leaves, values, strict=True):
            _check(leaf, value, batch=() if single else values[0].shape[:1])
        rows = [values] if single else map(list, zip(*values, strict=True))
        features = self.model(
            torch.from_numpy(np.array(list(map(layout.join, rows)), layout.dtype))
        )
        blank = torch.zeros(len(features), self.model.memory_size)
        features, memory = self.model.remember(
            features, blank if memory is None else memory.view_as(blank)
        )
        return (features[0], memory[0]) if single else (features, memory)


def _value_of(leaf: Leaf, observation: Any) -> np.ndarray:
    try:
        return np.asarray(leaf.within(observation))
    except (KeyError, IndexError, TypeError):
        raise RefusedError(f"The observation has no part {leaf.name}.") from None


def _check(leaf: Leaf, value: np.ndarray, batch: tuple[int, ...]) -> None:
    if value.shape != (*batch, *(leaf.space.shape or ())):
        raise RefusedError(
            f"Expected {leaf.name} of shape {leaf.space.shape}, or a batch of them, but got shape "
            f"{value.shape}."
        )
    if not np.isfinite(value).all():
        raise RefusedError("The observation holds a NaN or an infinity.")
    if leaf.is_image and not np.issubdtype(value.dtype, np.integer):
        raise RefusedError(f"Images must be integers from 0 to 255, not {value.dtype}.")
