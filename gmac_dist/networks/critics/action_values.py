"""Critics of a state and an action. A state's value is their mean under the policy."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from gmac_dist.config import Settings
from gmac_dist.networks.actions import ActionHead
from gmac_dist.networks.critics.base import Critic, Experience
from gmac_dist.networks.torsos import orthogonal
from gmac_dist.rl.mixture import GaussianMixture

_HIDDEN = 64


class ActionCritic(Critic):
    """`forward` does the work that all actions share, and `expected` gives the prediction.

    Actions come as `ActionHead.encode` gives them.
    """

    @abstractmethod
    def value_of(self, outputs: Tensor, actions: Tensor) -> Tensor: ...

    def expected(self, outputs: Tensor, actions: Tensor, chances: Tensor) -> Tensor:  # [..., 1]
        return (self.value_of(outputs.unsqueeze(-2), actions) * chances).sum(-1, keepdim=True)

    def distribution(self, predictions: Tensor) -> GaussianMixture:
        return GaussianMixture.from_samples(predictions)

    def targets(self, experience: Experience) -> Tensor:
        """The return, and then the action that it followed."""
        assert experience.actions is not None
        return torch.cat([experience.returns.unsqueeze(-1), experience.actions], -1)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return (self.value_of(self(features, None), targets[:, 1:]) - targets[:, 0]).square() / 2


class ActionTableCritic(ActionCritic):
    """Q(s, .): one output for each action, added to one that they share."""

    def __init__(self, features: int, settings: Settings, actor: ActionHead) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, 1 + actor.code_size), settings.critic_gain)
        self.linear.weight.data[1:].zero_()  # No action is preferred before any has been tried.

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        outputs = self.linear(features)
        return outputs[..., :1] + outputs[..., 1:]

    def value_of(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return (outputs * actions).sum(-1)

    def expected(self, outputs: Tensor, actions: Tensor, chances: Tensor) -> Tensor:
        return self.value_of(outputs, chances).unsqueeze(-1)


class ActionInputCritic(ActionCritic):
    """Q(s, a): the action joins the features in a hidden layer, beside a term for the state.

    Without that term, the action that is taken most would be the first to gain value.
    """

    def __init__(self, features: int, settings: Settings, actor: ActionHead) -> None:
        super().__init__()
        self.state = orthogonal(nn.Linear(features, 1 + _HIDDEN), settings.critic_gain)
        self.action = orthogonal(nn.Linear(actor.code_size, _HIDDEN), gain=1)
        self.linear = orthogonal(nn.Linear(_HIDDEN, 1), gain=0)

    def forward(self, features: Tensor, keys: Tensor | None) -> Tensor:
        return self.state(features)

    def value_of(self, outputs: Tensor, actions: Tensor) -> Tensor:
        hidden = (outputs[..., 1:] + self.action(actions)).relu_()
        return outputs[..., 0] + self.linear(hidden).squeeze(-1)
