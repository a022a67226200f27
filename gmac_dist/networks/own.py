"""The user's own torso and critic."""

from copy import deepcopy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from gmac_dist.config import Settings
from gmac_dist.config.consent import Consent
from gmac_dist.config.names import Code, is_code
from gmac_dist.envs.observations import Layout
from gmac_dist.errors import RefusedError, refusing
from gmac_dist.networks.critics.base import Critic
from gmac_dist.networks.threads import in_pool_thread
from gmac_dist.networks.torch_private import BatchNorm, Dropout, with_own_attributes
from gmac_dist.networks.torsos import split_leaves


class OwnParts(NamedTuple):
    network: Code | None = None
    critic: Code | None = None

    @classmethod
    def load(cls, settings: Settings, consent: Consent) -> Self:
        names = {role: getattr(settings, role) for role in cls._fields}
        return cls(*(consent.load(r, name) if is_code(name) else None for r, name in names.items()))


class OwnTorso(nn.Module):
    """Hands the user's module its inputs as Torch's layers expect them, with channels first."""

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.module, self._layout = module, layout
        self.capturable = getattr(module, "capturable", False)

    def forward(self, inputs: Tensor) -> Tensor:
        # Its `forward` may keep a result on `self`, and threads must not share that.
        module = with_own_attributes(self.module) if in_pool_thread() else self.module
        return module(_as_users_take_them(inputs, self._layout))


def own_torso(code: Code, layout: Layout, name: str) -> tuple[nn.Module, int]:
    """`code` is a module to copy, or builds one from the shape of an input."""
    blank = torch.zeros(2, *layout.input_shape)
    inputs = _as_users_take_them(blank, layout)
    if isinstance(inputs, dict):
        shape: object = {key: tuple(part.shape[1:]) for key, part in inputs.items()}
    else:
        shape = tuple(inputs.shape[1:])
    with refusing(f"Cannot run the network {name} on inputs of shape {shape}"), torch.no_grad():
        torso = OwnTorso(deepcopy(code) if isinstance(code, nn.Module) else code(shape), layout)
        _require_steady(torso, name)
        features = torso(blank)
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(blank):
        gave = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else "no tensor"
        raise RefusedError(
            f"The network {name} must give [batch, features], but for a batch of 2 it gave {gave}."
        )
    return torso, features.shape[1]


def own_critic(code: Code, features: int, settings: Settings) -> Critic:
    with refusing(f"Cannot build the critic {settings.critic} from (features, settings)"):
        critic = code(features, settings)
    if not isinstance(critic, Critic):
        raise RefusedError(f"The critic {settings.critic} must subclass gmac_dist.Critic.")
    _require_steady(critic, settings.critic)
    return critic


def _as_users_take_them(inputs: Tensor, layout: Layout) -> Tensor | dict[str, Tensor]:
    parts = {
        leaf.name: part.permute(0, 3, 1, 2).contiguous() if len(leaf.shape) > 1 else part
        for leaf, part in zip(layout.leaves, split_leaves(inputs, layout), strict=True)
    }
    return parts if layout.nested else parts[layout.leaves[0].name]


def _require_steady(module: nn.Module, name: str) -> None:
    for layer in module.modules():
        random = isinstance(layer, Dropout) and layer.p > 0
        if layer.training and (random or isinstance(layer, BatchNorm)):
            raise RefusedError(
                f"{name} holds a {type(layer).__name__}, which would give the learner other "
                "outputs than the worker got for the same observation. Remove it, use LayerNorm, "
                "or freeze it with .eval()."
            )
