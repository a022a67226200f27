"""What every trained network has: a torso, a device, a precision, and its arrays by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn


class Network(nn.Module):
    torso: nn.Module
    torso_dtype = torch.float32
    convolutional = False
    capturable = True
    """Whether a replay of its kernels may stand for it."""

    def place(self, device: str, precision: str) -> Self:
        """Move to `device`. Only convolutional torsos gain from bfloat16; heads stay float32."""
        wanted = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
        if wanted and self.convolutional:
            self.torso_dtype = torch.bfloat16
        return self.to(device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def run_torso(self, torso: nn.Module, inputs: Tensor) -> Tensor:
        if self.torso_dtype == torch.float32:
            return torso(inputs)
        # A CUDA graph must cast the weights anew at every replay.
        with torch.autocast(inputs.device.type, self.torso_dtype, cache_enabled=inputs.is_cpu):
            return torso(inputs).float()

    def export(self) -> dict[str, np.ndarray]:
        return export_weights(self)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Self:
        restore_weights(self, arrays)
        return self


def export_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def restore_weights(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making fresh weights. Torch's global generator is left as it was."""
    # With more threads, the orthogonal initialisation would round differently.
    with torch.random.fork_rng(devices=[]), torch_threads(1):
        torch.default_generator.manual_seed(seed)
        yield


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
