"""A trained agent, for use outside training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmac_dist.config import Settings
from gmac_dist.envs.batches import row_of
from gmac_dist.envs.masks import MASK_PLACES, read_mask
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import BadValueError, RefusedError
from gmac_dist.networks.actions import Masks
from gmac_dist.networks.critics.action_values import ActionCritic
from gmac_dist.networks.model import ActorCritic
from gmac_dist.rl.mixture import GaussianMixture


class Policy:
    """A trained policy and its critic, as `load` returns them.

    Its methods take an observation as the environment gives it, or a batch of them along a first
    axis. An Atari observation is a `uint8` stack of shape `(4, 84, 84)`, oldest frame first. A
    batch of `Dict` or `Tuple` observations is a dict or tuple of batches.

    `memory` is the LSTM state, and matters only if the policy has an LSTM. Pass what `step` last
    returned, or `None` at the start of an episode.

    `action_mask` is the environment's mask for this step, or a batch of masks. A policy that was
    trained with masks needs it, unless the mask is a part of the observation.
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

    def act(self, observation: Any, *, greedy: bool = False, action_mask: Any = None) -> Any:
        """A sampled action, or the most likely one if `greedy`. With an LSTM, use `step`."""
        if self.settings.lstm:
            raise RefusedError(
                "This policy has an LSTM. Use action, memory = policy.step(observation, memory), "
                "with memory=None at the start of each episode."
            )
        return self.step(observation, greedy=greedy, action_mask=action_mask)[0]

    @torch.no_grad()
    def step(
        self,
        observation: Any,
        memory: Tensor | None = None,
        *,
        greedy: bool = False,
        action_mask: Any = None,
    ) -> tuple[Any, Tensor]:
        """Like `act`, but returns the action and the `memory` to pass with the next observation."""
        features, memory = self._features(observation, memory)
        actor, masks = self.model.actor, self._masks(observation, action_mask, features)
        if greedy:
            chosen = actor.most_likely(features, masks)
        else:
            noise = torch.empty(*features.shape[:-1], actor.noise_size)
            noise.uniform_(1e-7, 1 - 1e-7, generator=self._generator)
            chosen = actor.sample(features, actor.noise(noise).to(features.device), masks)
        layout, samples = self.spaces.actions, chosen.cpu().numpy()
        if features.ndim == 1:
            return layout.each(layout.decode(samples[None]))[0], memory
        return layout.decode(samples), memory

    @torch.no_grad()
    def logits(
        self, observation: Any, memory: Tensor | None = None, *, action_mask: Any = None
    ) -> Tensor:
        """The parameters of the action distribution.

        For discrete actions these are the logits, concatenated if the action has several parts. For
        a `Box` they are the means, followed by the logarithms of the standard deviations. With both
        kinds, the discrete parts come first. What a mask forbids has the logit -1e9.
        """
        features, _ = self._features(observation, memory)
        masks = self._masks(observation, action_mask, features)
        return self.model.actor.logits(features, masks).cpu()

    @torch.no_grad()
    def value_distribution(
        self, observation: Any, memory: Tensor | None = None, *, action_mask: Any = None
    ) -> GaussianMixture:
        """The critic's distribution of the discounted return, in the environment's reward units.

        If the run clipped rewards, each reward counts as its sign. A scalar critic gives one point
        mass, and a quantile critic gives one for each of its evenly spaced quantiles. Only the
        critics of action values need a mask.
        """
        if not self.settings.has_critic:
            raise RefusedError("The run has no critic, and so no value distribution.")
        features, masks = self._features(observation, memory)[0], None
        if isinstance(self.model.critic, ActionCritic):
            masks = self._masks(observation, action_mask, features)
        return GaussianMixture(*(part.cpu() for part in self.model.forecast(features, masks)))

    def _masks(self, observation: Any, mask: Any, features: Tensor) -> Masks:
        source, layout = self.spaces.masks, self.spaces.actions
        if mask is None and source == "observation":
            mask = read_mask(source, None, observation, None)
        if mask is None and source:
            raise RefusedError(
                f"This policy was trained with masks. Pass action_mask={MASK_PLACES[source]}."
            )
        if mask is None:
            return None
        if not layout.choices:
            raise RefusedError(f"{self.spaces.action} has no discrete part to mask.")
        try:
            rows = [mask] if features.ndim == 1 else [row_of(mask, i) for i in range(len(features))]
        except IndexError:
            raise BadValueError("A batch of observations needs an action mask for each.") from None
        masks = layout.checked_masks(np.array(list(map(layout.encode_mask, rows))))
        return torch.from_numpy(masks).view(*features.shape[:-1], -1).to(features.device)

    def _features(self, observation: Any, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        layout = self.spaces.layout
        values = layout.parts(observation)
        if single := values[0].ndim <= len(layout.leaves[0].space.shape or ()):
            encoded = np.array([layout.join(values)], layout.dtype)
        else:
            encoded = layout.encode_batch(observation)
        layout.require_finite(encoded)
        inputs = torch.from_numpy(encoded)
        features = self.model(inputs.to(self.model.device))
        blank = torch.zeros(len(features), self.model.lstm_state_size)
        memory = blank if memory is None else memory.view_as(blank)
        features, memory = self.model.step_lstm(features, memory.to(features.device))
        memory = memory.cpu()
        return (features[0], memory[0]) if single else (features, memory)
