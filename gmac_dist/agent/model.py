"""The actor-critic: one torso under an action head and a critic."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.agent.actions import build_action_head
from gmac_dist.agent.critics import CRITICS
from gmac_dist.agent.memory import Memory
from gmac_dist.agent.own import OwnParts, own_critic, own_torso
from gmac_dist.agent.scaling import Scaling
from gmac_dist.agent.torsos import build_torso, is_convolutional
from gmac_dist.config import Settings
from gmac_dist.envs.spaces import Spaces
from gmac_dist.rl.mixture import GaussianMixture

_BUILT_IN = OwnParts()


class ActorCritic(nn.Module):
    def __init__(self, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> None:
        super().__init__()
        layout, network = spaces.layout, settings.network
        self.scaling = Scaling(layout, settings.normalize_observations)
        self.torso, features = (
            own_torso(own.network, layout, network)
            if own.network is not None
            else build_torso(network, layout)
        )
        self.memory = Memory(features, settings.lstm) if settings.lstm else None
        self.memory_size, features = 2 * settings.lstm, settings.lstm or features
        self.actor = build_action_head(features, spaces)
        self.critic = (
            own_critic(own.critic, features, settings)
            if own.critic
            else CRITICS[settings.critic](features, settings)
        )
        self.torso_dtype, self._convolutional = torch.float32, is_convolutional(network, layout)
        # A CUDA graph would freeze whatever the user's code decides on the host.
        theirs = (
            part
            for part, code in zip((self.torso, self.critic), own, strict=True)
            if code is not None
        )
        self.capturable = all(getattr(part, "capturable", False) for part in theirs)

    @classmethod
    def seeded(cls, spaces: Spaces, settings: Settings, own: OwnParts = _BUILT_IN) -> Self:
        """Fresh weights from the run's seed. Torch's global generator is left as it was."""
        # With more threads, the orthogonal initialisation would round differently.
        with torch.random.fork_rng(devices=[]), torch_threads(1):
            torch.default_generator.manual_seed(settings.seed)
            return cls(spaces, settings, own)

    def place(self, device: str, precision: str) -> Self:
        """Move to `device`. Only convolutional torsos gain from bfloat16; heads stay float32."""
        wanted = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
        if wanted and self._convolutional:
            self.torso_dtype = torch.bfloat16
        return self.to(device)

    @property
    def device(self) -> torch.device:
        return self.scaling.gain.device

    def forward(self, observations: Tensor) -> Tensor:  # [N, ...] -> [N, features]
        """The torso's features, which reach the heads through `remember` or `unroll`."""
        inputs = self.scaling(self.scaling.unpack(observations), self.torso_dtype)
        if self.torso_dtype == torch.float32:
            return self.torso(inputs)
        # A CUDA graph must cast the weights anew at every replay.
        with torch.autocast(inputs.device.type, self.torso_dtype, cache_enabled=inputs.is_cpu):
            return self.torso(inputs).float()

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

    def forecast(self, features: Tensor) -> GaussianMixture:
        """The return, in the environment's units."""
        returns = self.critic.distribution(self.critic(features, None))
        return returns.scaled(1 / self.scaling.reward_gain)

    def export(self) -> dict[str, np.ndarray]:
        return {name: to_array(tensor) for name, tensor in self.state_dict().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return self


def has_bfloat16(device: str) -> bool:
    """Whether the hardware computes in bfloat16 itself. Emulating it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def to_array(tensor: Tensor) -> np.ndarray:
    """A contiguous copy on the host."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Torch's own default follows the host's cores, whatever this process was granted."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
