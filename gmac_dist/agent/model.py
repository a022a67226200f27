"""The actor-critic: one torso under an action head and a critic."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.agent.actions import build_action_head
from gmac_dist.agent.critics import CRITICS
from gmac_dist.agent.scaling import Scaling
from gmac_dist.agent.torsos import ConvTorso, build_torso
from gmac_dist.config import Settings
from gmac_dist.envs.spaces import Spaces


class ActorCritic(nn.Module):
    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        super().__init__()
        self.scaling = Scaling(spaces, settings.normalize_observations)
        self.torso, features = build_torso(settings.network, spaces.input_shape)
        self.actor = build_action_head(features, spaces.action)
        self.critic = CRITICS[settings.critic](features, settings)
        self.torso_dtype = torch.float32

    @classmethod
    def seeded(cls, spaces: Spaces, settings: Settings) -> Self:
        """Fresh weights from the run's seed. Torch's global generator is left as it was."""
        # With more threads, the orthogonal initialisation would round differently.
        with torch.random.fork_rng(devices=[]), torch_threads(1):
            torch.default_generator.manual_seed(settings.seed)
            return cls(spaces, settings)

    def place(self, device: str, precision: str) -> Self:
        """Move to `device`. Only convolutional torsos gain from bfloat16; heads stay float32."""
        wanted = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
        if wanted and isinstance(self.torso, ConvTorso):
            self.torso_dtype = torch.bfloat16
        return self.to(device)

    @property
    def device(self) -> torch.device:
        return self.scaling.gain.device

    def forward(self, observations: Tensor) -> Tensor:  # [N, ...] -> [N, features]
        inputs = self.scaling(observations, self.torso_dtype)
        if self.torso_dtype == torch.float32:
            return self.torso(inputs)
        # A CUDA graph must cast the weights anew at every replay.
        with torch.autocast(inputs.device.type, self.torso_dtype, cache_enabled=inputs.is_cpu):
            return self.torso(inputs).float()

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
