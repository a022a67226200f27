"""A trained agent, for use outside training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmac_dist.config import Settings
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import BadValueError, RefusedError
from gmac_dist.networks.model import ActorCritic
from gmac_dist.rl.mixture import GaussianMixture


class Policy:
    """A trained policy and its critic, as `load` returns them.

    Its methods take an observation as the environment gives it, or a batch of them along a first
    axis. An Atari observation is a `uint8` stack of shape `(4, 84, 84)`, oldest frame first. A
    batch of `Dict` or `Tuple` observations is a dict or tuple of batches.

    `memory` is the LSTM state, and matters only if the policy has an LSTM. Pass what `step` last
    returned, or `None` at the start of an episode.
    """

    model: ActorCritic
    """The network, a `torch.nn.Module`."""
    spaces: Spaces
    """The environment's spaces, as `spaces.observation` and `spaces.action`."""
    settings: Settings
    """The settings that the policy was trained with."""

    def __init__(self, model: ActorCritic, spaces: Spaces, settings: Settings) -> None:
        self.model, self.spaces, self.settings = model, spaces, settings
        self._generator = torch.Generator().manual_seed(settings.seed)

    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """A sampled action, or the most likely one if `greedy`. With an LSTM, use `step`."""
        if self.settings.lstm:
            raise RefusedError(
                "This policy has an LSTM. Use action, memory = policy.step(observation, memory), "
                "with memory=None at the start of each episode."
            )
        return self.step(observation, greedy=greedy)[0]

    @torch.no_grad()
    def step(
        self, observation: Any, memory: Tensor | None = None, *, greedy: bool = False
    ) -> tuple[Any, Tensor]:
        """Like `act`, but returns the action and the `memory` to pass with the next observation."""
        features, memory = self._features(observation, memory)
        actor = self.model.actor
        if greedy:
            chosen = actor.most_likely(features).cpu().numpy()
        else:
            noise = torch.empty(*features.shape[:-1], actor.noise_size)
            noise.uniform_(1e-7, 1 - 1e-7, generator=self._generator)
            chosen = actor.sample(features, actor.noise(noise).to(features.device)).cpu().numpy()
        if features.ndim == 1:
            return self.spaces.each(self.spaces.decode(chosen[None]))[0], memory
        return self.spaces.decode(chosen), memory

    @torch.no_grad()
    def logits(self, observation: Any, memory: Tensor | None = None) -> Tensor:
        """The parameters of the action distribution.

        For discrete actions these are the logits, concatenated if the action has several parts. For
        a `Box` they are the means, followed by the logarithms of the standard deviations.
        """
        return self.model.actor.logits(self._features(observation, memory)[0]).cpu()

    @torch.no_grad()
    def value_distribution(self, observation: Any, memory: Tensor | None = None) -> GaussianMixture:
        """The critic's distribution of the discounted return, in the environment's reward units.

        If the run clipped rewards, each reward counts as its sign. A scalar critic gives one point
        mass, and a quantile critic gives one for each of its evenly spaced quantiles.
        """
        if not self.settings.has_critic:
            raise RefusedError("The run has no critic, and so no value distribution.")
        returns = self.model.forecast(self._features(observation, memory)[0])
        return GaussianMixture(*(part.cpu() for part in returns))

    def _features(self, observation: Any, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        layout = self.spaces.layout
        values = layout.parts(observation)
        single = values[0].ndim <= len(layout.leaves[0].space.shape or ())
        if not single and {value.shape[:1] for value in values} != {values[0].shape[:1]}:
            raise BadValueError("The parts of the observation are batches of different sizes.")
        rows = [values] if single else zip(*values, strict=True)
        encoded = np.array([layout.join(list(map(np.asarray, row))) for row in rows], layout.dtype)
        layout.require_finite(encoded)
        inputs = torch.from_numpy(encoded)
        features = self.model(inputs.to(self.model.device))
        blank = torch.zeros(len(features), self.model.lstm_state_size)
        memory = blank if memory is None else memory.view_as(blank)
        features, memory = self.model.step_lstm(features, memory.to(features.device))
        memory = memory.cpu()
        return (features[0], memory[0]) if single else (features, memory)
