"""What every trained network has: a torso, a device, a precision, and its arrays by name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.errors import RefusedError
from gmac_dist.networks.threads import cpu_threads, sharded


class Network(nn.Module):
    torso: nn.Module
    torso_dtype = torch.float32
    convolutional = False
    capturable = True
    """Whether its forward and backward passes may be replayed as a CUDA graph."""

    def place(self, device: str, precision: str) -> Self:
        """Move to `device`. Only convolutional torsos gain from bfloat16; heads stay float32."""
        wanted = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
        if wanted and self.convolutional:
            self.torso_dtype = torch.bfloat16
        return self.to(device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def run_torso(
        self, torso: nn.Module, inputs: Tensor, prepare: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        def run(rows: Tensor) -> Tensor:
            rows = prepare(rows) if prepare else rows
            if self.torso_dtype == torch.float32:
                return torso(rows)
            # A CUDA graph must cast the weights anew at every replay.
            with torch.autocast(rows.device.type, self.torso_dtype, cache_enabled=rows.is_cpu):
                return torso(rows).float()

        return sharded(run, torso.parameters(), inputs)

    def export(self) -> dict[str, np.ndarray]:
        return export_weights(self)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Self:
        restore_weights(self, arrays)
        return self


def export_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {stored_name(name): to_array(tensor) for name, tensor in module.state_dict().items()}


def count_weights(arrays: Mapping[str, np.ndarray]) -> int:
    return sum(array.size for name, array in arrays.items() if not name.startswith("scaling."))


def restore_weights(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    names = {stored_name(name): name for name in module.state_dict()}
    module.load_state_dict({names.get(n, n): torch.tensor(array) for n, array in arrays.items()})


def stored_name(name: str) -> str:
    """A tensor's name in checkpoints."""
    module, dot, rest = name.partition(".")
    return {"normalizer": "scaling", "lstm": "memory"}.get(module, module) + dot + rest


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the initialisation of weights. Torch's global generator is left as it was."""
    # With more threads, the orthogonal initialisation would round differently.
    with torch.random.fork_rng(devices=[]), cpu_threads(1):
        torch.default_generator.manual_seed(seed)
        yield


def choose_device(asked: str, *, worthwhile: bool = True) -> str:
    """The device for work in this process. `auto` takes a GPU if that is `worthwhile`."""
    if asked not in ("auto", "cpu", "cuda"):
        raise RefusedError(f"device is {asked!r}, but should be auto, cpu or cuda.")
    if asked == "cuda" and not torch.cuda.is_available():
        raise RefusedError(f"device is cuda, but PyTorch {torch.__version__} finds no GPU.")
    if asked == "auto":
        return "cuda" if worthwhile and torch.cuda.is_available() else "cpu"
    return asked


def has_bfloat16(device: str) -> bool:
    """Whether the hardware computes in bfloat16 itself. Emulating it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def to_array(tensor: Tensor) -> np.ndarray:
    """A contiguous copy on the host."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
