"""A trained agent, for use outside training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.model import ActorCritic
from gmac_dist.config import Settings
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError
from gmac_dist.rl.mixture import GaussianMixture


class Policy:
    """Takes observations as the environment gives them: one, or a batch along a first axis.

    For Atari that is a uint8 stack of shape (4, 84, 84), oldest frame first.
    """

    def __init__(self, model: ActorCritic, spaces: Spaces, settings: Settings) -> None:
        self.model, self.spaces, self.settings = model, spaces, settings
        self._generator = torch.Generator().manual_seed(settings.seed)

    @torch.no_grad()
    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """A member of the action space: a sample of the policy, or its most likely action."""
        features, single = self._features(observation)
        noise = torch.full((len(features), self.model.actor.noise_size), 0.5)
        if not greedy:
            noise.uniform_(1e-7, 1 - 1e-7, generator=self._generator)
        actions = self.spaces.decode(self.model.actor.sample(features, noise).numpy())
        return self.spaces.each(actions)[0] if single else actions

    @torch.no_grad()
    def value_distribution(self, observation: Any) -> GaussianMixture:
        """The discounted return that the critic expects, in the environment's reward units.

        Rewards count by their sign if the run clipped them. A scalar critic gives a point mass,
        and a quantile critic one at each of its evenly spaced quantiles.
        """
        features, single = self._features(observation)
        predictions = self.model.critic(features[0] if single else features, None)
        returns = self.model.critic.distribution(predictions)
        return returns.scaled(1 / self.model.scaling.reward_gain)

    def _features(self, observation: Any) -> tuple[Tensor, bool]:
        given, expected = np.asarray(observation), self.spaces.observation.shape
        single = given.shape == expected
        if not single and (given.ndim == 0 or given.shape[1:] != expected):
            raise RefusedError(
                f"Expected an observation of shape {expected}, or a batch of them, "
                f"but got shape {given.shape}."
            )
        if not np.isfinite(given).all():
            raise RefusedError("The observation holds a NaN or an infinity.")
        if self.spaces.images and not np.issubdtype(given.dtype, np.integer):
            raise RefusedError(f"Images must be integers from 0 to 255, not {given.dtype}.")
        rows = np.array([self.spaces.encode(row) for row in ([given] if single else given)])
        return self.model(torch.from_numpy(rows.astype(self.spaces.input_dtype))), single
