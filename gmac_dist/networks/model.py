"""The actor-critic: an action head and a critic, on one torso or on one each."""

from typing import Self

import torch
from torch import Tensor, nn

from gmac_dist.config import Settings, registry
from gmac_dist.envs.spaces import Spaces
from gmac_dist.networks.actions import Masks, build_action_head
from gmac_dist.networks.critics.action_values import ActionCritic
from gmac_dist.networks.critics.base import Critic
from gmac_dist.networks.network import Network, seeded
from gmac_dist.networks.normalizer import Normalizer
from gmac_dist.networks.own import OwnParts, own_critic, own_torso
from gmac_dist.networks.torsos import TwinTorsos, build_torso, is_convolutional
from gmac_dist.rl.mixture import GaussianMixture

_BUILT_IN = OwnParts()


class LSTM(nn.Module):
    """An LSTM whose state is the hidden state and the cell state, concatenated."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.cell = cell = nn.LSTMCell(features, units)
        for weight, bias in ((cell.weight_ih, cell.bias_ih), (cell.weight_hh, cell.bias_hh)):
            for gate in weight.data.chunk(4):
                nn.init.orthogonal_(gate)
            nn.init.zeros_(bias)
        cell.bias_ih.data.chunk(4)[1].fill_(1)  # The forget gate starts open.

    def forward(
        self,
        features: Tensor,  # [T, B, F]
        state: Tensor,  # [B, 2 H], before the first step
        episode_starts: Tensor,  # [T, B], whether the step is the first of its episode
    ) -> Tensor:  # [T, B, 2 H], after each step
        output, contents = state.chunk(2, -1)
        outputs, all_contents = [], []
        continuing = (~episode_starts).unsqueeze(-1).to(state.dtype)
        for seen, kept in zip(features.unbind(), continuing, strict=True):
            output, contents = self.cell(seen, (output * kept, contents * kept))
            outputs.append(output)
            all_contents.append(contents)
        return torch.cat([torch.stack(outputs), torch.stack(all_contents)], -1)


class ActorCritic(Network):
    def __init__(self, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> None:
        super().__init__()
        layout, network = spaces.layout, settings.network

        def new_torso() -> tuple[nn.Module, int]:
            if own.network is None:
                return build_torso(network, layout)
            return own_torso(own.network, layout, network)

        self.normalizer = Normalizer(layout, settings.normalize_observations)
        torso, features = new_torso()
        self.torso = TwinTorsos(torso, new_torso()[0]) if settings.torsos == "separate" else torso
        self.lstm = LSTM(features, settings.lstm) if settings.lstm else None
        self.lstm_state_size, self.feature_size = 2 * settings.lstm, settings.lstm or features
        self.actor = build_action_head(self.feature_size, spaces.actions, settings.action_std)
        self.critic = self._build_critic(settings, own)
        self.convolutional = is_convolutional(network, layout) and spaces.images
        # A CUDA graph would freeze whatever the user's Python decides.
        parts = zip((torso, self.critic), own, strict=True)
        self.capturable = all(getattr(p, "capturable", False) for p, c in parts if c is not None)

    @classmethod
    def seeded(cls, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> Self:
        with seeded(settings.seed):
            return cls(spaces, settings, own)

    def forward(self, observations: Tensor, torso: nn.Module | None = None) -> Tensor:
        """Features [N, F], which reach the heads through `step_lstm` or `unroll`.

        With separate torsos they are the actor's and then the critic's, unless `torso` picks one.
        """
        return self.run_torso(self.torso if torso is None else torso, observations, self._scaled)

    def step_lstm(self, features: Tensor, lstm_state: Tensor) -> tuple[Tensor, Tensor]:  # [B, ...]
        """One LSTM step: the heads' input, and the next LSTM state."""
        if not self.lstm:
            return features, lstm_state
        going_on = torch.zeros_like(lstm_state[None, :, 0], dtype=torch.bool)
        outputs, lstm_states = self.unroll(features.unsqueeze(0), lstm_state, going_on)
        return outputs[0], lstm_states[0]

    def unroll(
        self, features: Tensor, lstm_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The heads' input at each of T steps, and the LSTM state after each. See `LSTM`."""
        if not self.lstm:
            return features, lstm_state.expand(len(features), -1, -1)
        lstm_states = self.lstm(features, lstm_state, episode_starts)
        return lstm_states[..., : self.lstm_state_size // 2], lstm_states

    def predict(self, features: Tensor, keys: Tensor | None, masks: Masks = None) -> Tensor:
        """The critic's prediction for each state. Only action values depend on the `masks`."""
        outputs = self.critic(self._critics(features), keys)
        if isinstance(self.critic, ActionCritic):
            return self.critic.expected(outputs, *self.actor.options(features, masks))
        return outputs

    def action_values(self, features: Tensor, actions: Tensor) -> Tensor:
        assert isinstance(self.critic, ActionCritic)
        outputs = self.critic(self._critics(features), None)
        return self.critic.value_of(outputs, self.actor.encode(actions))

    def forecast(self, features: Tensor, masks: Masks = None) -> GaussianMixture:
        """The distribution of the return, in the environment's reward units."""
        returns = self.critic.distribution(self.predict(features, None, masks))
        return returns.scaled(1 / self.normalizer.reward_gain)

    def _scaled(self, observations: Tensor) -> Tensor:
        return self.normalizer(self.normalizer.unpack(observations), self.torso_dtype)

    def _critics(self, features: Tensor) -> Tensor:
        if features.shape[-1] == self.feature_size:
            return features
        return features[..., self.feature_size :]

    def _build_critic(self, settings: Settings, own: OwnParts) -> Critic:
        if own.critic:
            return own_critic(own.critic, self.feature_size, settings)
        kind = registry.load(registry.CRITICS[settings.critic])
        if issubclass(kind, ActionCritic):
            return kind(self.feature_size, settings, self.actor)
        return kind(self.feature_size, settings)
