"""The actor-critic: an action head and a critic, on one torso or on one each."""

from typing import Self

import torch
from torch import Tensor, nn

from gmac_dist.agent.actions import build_action_head
from gmac_dist.agent.critics.action_values import ActionCritic
from gmac_dist.agent.critics.base import Critic
from gmac_dist.agent.memory import Memory
from gmac_dist.agent.network import Network, seeded
from gmac_dist.agent.own import OwnParts, own_critic, own_torso
from gmac_dist.agent.scaling import Scaling
from gmac_dist.agent.torsos import TwinTorsos, build_torso, is_convolutional
from gmac_dist.config import Settings, registry
from gmac_dist.envs.spaces import Spaces
from gmac_dist.rl.mixture import GaussianMixture

_BUILT_IN = OwnParts()


class ActorCritic(Network):
    def __init__(self, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> None:
        super().__init__()
        layout, network = spaces.layout, settings.network

        def new_torso() -> tuple[nn.Module, int]:
            if own.network is None:
                return build_torso(network, layout)
            return own_torso(own.network, layout, network)

        self.scaling = Scaling(layout, settings.normalize_observations)
        torso, features = new_torso()
        self.torso = TwinTorsos(torso, new_torso()[0]) if settings.torsos == "separate" else torso
        self.memory = Memory(features, settings.lstm) if settings.lstm else None
        self.memory_size, self._width = 2 * settings.lstm, settings.lstm or features
        self.actor = build_action_head(self._width, spaces)
        self.critic = self._build_critic(settings, own)
        self.convolutional = is_convolutional(network, layout)
        # A replay would freeze whatever the user's code decides on the host.
        parts = zip((torso, self.critic), own, strict=True)
        self.capturable = all(getattr(p, "capturable", False) for p, c in parts if c is not None)

    @classmethod
    def seeded(cls, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> Self:
        with seeded(settings.seed):
            return cls(spaces, settings, own)

    def forward(self, observations: Tensor, torso: nn.Module | None = None) -> Tensor:
        """Features [N, F], which reach the heads through `remember` or `unroll`.

        With separate torsos they are the actor's and then the critic's, unless `torso` picks one.
        """
        scaling = self.scaling
        inputs = scaling(scaling.unpack(observations), self.torso_dtype)
        return self.run_torso(self.torso if torso is None else torso, inputs)

    def remember(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:  # [B, ...]
        """One step on: what the heads take, and the new memory."""
        if not self.memory:
            return features, memory
        going_on = torch.zeros_like(memory[None, :, 0], dtype=torch.bool)
        outputs, memories = self.unroll(features.unsqueeze(0), memory, going_on)
        return outputs[0], memories[0]

    def unroll(self, features: Tensor, memory: Tensor, fresh: Tensor) -> tuple[Tensor, Tensor]:
        """What the heads take at each of T steps, and the memory after each. See `Memory`."""
        if not self.memory:
            return features, memory.expand(len(features), -1, -1)
        memories = self.memory(features, memory, fresh)
        return memories[..., : self.memory_size // 2], memories

    def predict(self, features: Tensor, keys: Tensor | None) -> Tensor:
        """The critic's prediction for each state."""
        outputs = self.critic(self._critics(features), keys)
        if isinstance(self.critic, ActionCritic):
            return self.critic.expected(outputs, *self.actor.options(features))
        return outputs

    def action_values(self, features: Tensor, actions: Tensor) -> Tensor:
        assert isinstance(self.critic, ActionCritic)
        outputs = self.critic(self._critics(features), None)
        return self.critic.value_of(outputs, self.actor.encode(actions))

    def critic_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return self.critic.loss(self._critics(features), targets)

    def forecast(self, features: Tensor) -> GaussianMixture:
        """The return, in the environment's units."""
        returns = self.critic.distribution(self.predict(features, None))
        return returns.scaled(1 / self.scaling.reward_gain)

    def _critics(self, features: Tensor) -> Tensor:
        return features if features.shape[-1] == self._width else features[..., self._width :]

    def _build_critic(self, settings: Settings, own: OwnParts) -> Critic:
        if own.critic:
            return own_critic(own.critic, self._width, settings)
        kind = registry.load(registry.CRITICS[settings.critic])
        if issubclass(kind, ActionCritic):
            return kind(self._width, settings, self.actor)
        return kind(self._width, settings)
