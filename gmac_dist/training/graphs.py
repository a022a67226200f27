"""Capture and replay, as an optional wrapper round a fixed-shape step."""

import gc
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from gmac_dist.agent.network import Network
from gmac_dist.training.recording import Recording

Step = Callable[..., tuple[Tensor, ...]]
_Replay = Callable[[], None]

CALLS_UNTIL_CAPTURED = 3
_MOST_GRAPHS = 8


def graphed(step: Step, model: Network, *, fixed_shapes: bool = True) -> Step:
    """`step`, which maps tensors to a tuple of tensors, as fast as the model's device can run it.

    It must not read values on the host, and whatever else it reads must change only in place.
    """
    device, capturable = model.device, model.capturable and fixed_shapes
    if device.type != "cuda":
        # With convolutions the kernels take nearly all the time, so a replay gains nothing.
        return _Recordings(step, device) if capturable and not model.convolutional else step
    if capturable:
        return _CudaGraphs(step, device)
    return lambda *inputs: step(*(tensor.to(device) for tensor in inputs))


class _Capture(NamedTuple):
    replay: _Replay
    inputs: Sequence[Tensor]
    outputs: tuple[Tensor, ...]


class _Graphs(ABC):
    """One graph for each recurring set of input shapes. Every call takes effect exactly once."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple([tensor.shape for tensor in inputs])
        if capture := self._captures.get(shapes):
            self._load(capture.inputs, inputs)
            capture.replay()
            outputs = capture.outputs
        else:
            self._calls[shapes] += 1
            copies = [tensor.to(self._device, copy=True) for tensor in inputs]
            if self._calls[shapes] != CALLS_UNTIL_CAPTURED or len(self._captures) == _MOST_GRAPHS:
                return self._eager(copies)
            outputs, replay = self._capture(copies)
            if replay:
                self._captures[shapes] = _Capture(replay, copies, outputs)
        return tuple([output.clone() for output in outputs])

    @abstractmethod
    def _eager(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def _capture(self, inputs: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], _Replay | None]:
        """Runs the step. Gives its outputs, and what renews them if the step can be replayed."""

    @abstractmethod
    def _load(self, statics: Sequence[Tensor], inputs: Sequence[Tensor]) -> None: ...


class _Recordings(_Graphs):
    def _eager(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self._step(*inputs)

    def _capture(self, inputs: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], _Replay | None]:
        torch.clear_autocast_cache()  # A replay must cast the weights anew.
        with (recording := Recording()):
            outputs = self._step(*inputs)
        return outputs, recording.replay if recording.complete else None

    def _load(self, statics: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        for static, tensor in zip(statics, inputs, strict=True):
            static.copy_(tensor)


class _CudaGraphs(_Graphs):
    """A graph keeps nothing alive: holding `step` keeps its weights and buffers in place."""

    def __init__(self, step: Step, device: torch.device) -> None:
        super().__init__(step, device)
        self._stream = torch.cuda.Stream(device)

    def _eager(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Libraries set themselves up per stream, so warm up on the one that will be captured."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            outputs = self._step(*inputs)
        torch.cuda.synchronize(self._device)
        return outputs

    def _capture(self, inputs: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], _Replay | None]:
        graph = torch.cuda.CUDAGraph()
        with ExitStack() as stack:
            if gc.isenabled():  # Freeing another graph in the middle would spoil the capture.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.graph(graph, stream=self._stream))
            outputs = self._step(*inputs)
        graph.replay()  # Capturing ran nothing.
        return outputs, graph.replay

    def _load(self, statics: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        for static, tensor in zip(statics, inputs, strict=True):
            static.copy_(_pinned(tensor) if tensor.is_cpu else tensor, non_blocking=True)


def _pinned(tensor: Tensor) -> Tensor:
    """Torch recycles pinned blocks, and not before the copies that read them have ended."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
