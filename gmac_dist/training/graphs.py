"""CUDA-graph capture, as an optional wrapper round a fixed-shape step."""

import gc
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from gmac_dist.agent.network import Network

Step = Callable[..., tuple[Tensor, ...]]

CALLS_UNTIL_CAPTURED = 3
_MOST_GRAPHS = 8


def graphed(step: Step, model: Network, *, fixed_shapes: bool = True) -> Step:
    """`step`, which maps tensors to a tuple of tensors, as fast as the model's device can run it.

    On a GPU it must not wait for the host, and whatever else it reads must change only in place.
    """
    device = model.device
    if device.type != "cuda":
        return step
    if model.capturable and fixed_shapes:
        return _Graphs(step, device)
    return lambda *inputs: step(*(tensor.to(device) for tensor in inputs))


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]


class _Graphs:
    """One graph for each recurring set of input shapes.

    The warm-up calls are real ones and capturing runs nothing, so there is no state to restore.
    A graph keeps nothing alive: holding `step` is what keeps its weights and buffers in place.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._captures:
            self._calls[shapes] += 1
            copies = [tensor.to(self._device, copy=True) for tensor in inputs]
            if self._calls[shapes] < CALLS_UNTIL_CAPTURED or len(self._captures) == _MOST_GRAPHS:
                return self._eager(copies)
            self._captures[shapes] = self._capture(copies)
        capture = self._captures[shapes]
        for static, tensor in zip(capture.inputs, inputs, strict=True):
            static.copy_(_pinned(tensor) if tensor.is_cpu else tensor, non_blocking=True)
        capture.graph.replay()
        return tuple(output.clone() for output in capture.outputs)

    def _eager(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        """Libraries set themselves up per stream, so warm up on the one that will be captured."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            outputs = self._step(*inputs)
        torch.cuda.synchronize(self._device)
        return outputs

    def _capture(self, inputs: list[Tensor]) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        with ExitStack() as stack:
            if gc.isenabled():  # Freeing another graph in the middle would spoil the capture.
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.graph(graph, stream=self._stream))
            outputs = self._step(*inputs)
        return _Capture(graph, inputs, outputs)


def _pinned(tensor: Tensor) -> Tensor:
    """Torch recycles pinned blocks, and not before the copies that read them have ended."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
