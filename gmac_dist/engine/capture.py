"""CUDA graphs, as an optional wrapper round a step of fixed shapes.

A replay launches the kernels that were captured, and runs none of the step's Python. So the step
is also run eagerly from time to time, to see whether it still does the same.
"""

import gc
import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gmac_dist.engine.tracing import Trace, map_tensors, tensors_in
from gmac_dist.networks.network import Network

CALLS_UNTIL_CAPTURED = 3
_LONGEST_UNCHECKED = 512  # Calls. Up to there, the checks come at doubling intervals.
_MOST_GRAPHS = 8
_STREAMS = 32  # Torch hands out this many in turn.
# Of what a call gives or changes. cuDNN adds in no fixed order, and bfloat16 Muon magnifies that.
_TOLERANCE = 0.1
_stream_owners: WeakValueDictionary[torch.cuda.Stream, "CudaGraphs"] = WeakValueDictionary()

log = logging.getLogger(__name__)


def captured[Result](
    step: Callable[..., Result],
    model: Network,
    *,
    changes: Sequence[Tensor] = (),
    fixed_shapes: bool = True,
) -> Callable[..., Result]:
    """`step` on the model's device. It maps tensors to tensors, which may be in tuples and dicts.

    `changes` are all the tensors that it writes to itself, such as the weights.
    """
    if (device := model.device).type != "cuda":
        return step
    if model.capturable and fixed_shapes:
        return CudaGraphs(step, device, changes)
    return lambda *inputs: step(*(tensor.to(device) for tensor in inputs))


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: Any
    trace: list[Any]


class CudaGraphs:
    """One graph for each recurring set of input shapes. Every call takes effect exactly once.

    All later calls are eager once a capture fails, a check fails, or a debugger is in use.
    A graph keeps nothing alive: holding `step` keeps its weights and buffers in place.
    """

    def __init__(
        self, step: Callable[..., Any], device: torch.device, changes: Sequence[Tensor]
    ) -> None:
        self._step, self._device, self._changes = step, device, changes
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}
        self._trusted = True
        self._stream = self._unshared_stream()

    def __call__(self, *inputs: Tensor) -> Any:
        shapes = tuple([tensor.shape for tensor in inputs])
        calls = self._calls[shapes] = self._calls[shapes] + 1
        if self._trusted and _debugger_attached():
            self._give_up("A debugger is in use.")
        if not self._trusted:
            return self._eager(inputs)
        if capture := self._captures.get(shapes):
            due = calls.bit_count() == 1 or calls % _LONGEST_UNCHECKED == 0
            return self._check_trace(capture, inputs) if due else self._replay(capture, inputs)
        if calls == CALLS_UNTIL_CAPTURED and len(self._captures) < _MOST_GRAPHS:
            return self._capture_and_check(shapes, inputs)
        return self._eager(inputs, Trace() if calls < CALLS_UNTIL_CAPTURED else None)

    def _capture_and_check(self, shapes: tuple[torch.Size, ...], inputs: Sequence[Tensor]) -> Any:
        """Runs a replay and an eager call from the same state. The eager one takes effect."""
        before = [tensor.clone() for tensor in self._changes]
        try:
            capture = self._capture([tensor.to(self._device, copy=True) for tensor in inputs])
        except RuntimeError as error:
            cause, *_ = str(error).splitlines() or [""]
            self._give_up(f"It could not be captured: {cause}")
            return self._eager(inputs)
        replayed = [*tensors_in(self._replay(capture, inputs)), *map(Tensor.clone, self._changes)]
        for tensor, value in zip(self._changes, before, strict=True):
            tensor.copy_(value)
        self._captures[shapes] = capture
        outputs = list(tensors_in(result := self._check_trace(capture, inputs)))
        origins = [*map(torch.zeros_like, outputs), *before]
        if self._trusted and not all(map(_agree, replayed, [*outputs, *self._changes], origins)):
            self._give_up("Its replay gave other results than an eager call.")
        return result

    def _check_trace(self, capture: _Capture, inputs: Sequence[Tensor]) -> Any:
        result = self._eager(inputs, trace := Trace())
        if trace.calls != capture.trace:
            self._give_up("Its Python does something else than when it was captured.")
        return result

    def _replay(self, capture: _Capture, inputs: Sequence[Tensor]) -> Any:
        for static, tensor in zip(capture.inputs, inputs, strict=True):
            static.copy_(_pinned(tensor), non_blocking=True)
        capture.graph.replay()
        return map_tensors(Tensor.clone, capture.outputs)

    def _eager(self, inputs: Sequence[Tensor], trace: Trace | None = None) -> Any:
        """Libraries set themselves up per stream, so run on the one that is captured."""
        inputs = [tensor.to(self._device) for tensor in inputs]
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            result = trace.call(self._step, inputs) if trace else self._step(*inputs)
        torch.cuda.synchronize(self._device)
        if trace and trace.met_breakpoint:
            self._give_up("A debugger is in use.")
        return result

    def _capture(self, inputs: Sequence[Tensor]) -> _Capture:
        graph, trace = torch.cuda.CUDAGraph(), Trace()
        with ExitStack() as stack:
            if gc.isenabled():  # Freeing another graph in the middle would spoil the capture.
                gc.disable()
                stack.callback(gc.enable)
            # A capture that fails does not switch back to the caller's stream.
            stack.enter_context(torch.cuda.stream(torch.cuda.current_stream(self._device)))
            stack.enter_context(torch.cuda.graph(graph, stream=self._stream))
            outputs = trace.call(self._step, inputs)
        return _Capture(graph, inputs, outputs, trace.calls)

    def _give_up(self, reason: str) -> None:
        name = getattr(self._step, "__name__", "network").strip("_").replace("_", " ")
        if self._trusted:
            log.warning(
                f"The step '{name}' now runs eagerly on {self._device}, which is slower. {reason}"
            )
        self._trusted, self._captures = False, {}

    def _unshared_stream(self) -> torch.cuda.Stream:
        """Freeing a graph frees cuBLAS's workspace for all graphs on its stream."""
        for attempt in range(2 * _STREAMS):
            if attempt == _STREAMS:
                gc.collect()  # Earlier runs' graphs.
            if (stream := torch.cuda.Stream(self._device)) not in _stream_owners:
                _stream_owners[stream] = self
                return stream
        self._give_up("Every CUDA stream already has graphs.")
        return stream


def _debugger_attached() -> bool:
    return bool(sys.gettrace() or sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID))


@torch.no_grad()
def _agree(replayed: Tensor, eager: Tensor, origin: Tensor) -> bool:
    replayed, eager, origin = (t.double().nan_to_num(0, 0, 0) for t in (replayed, eager, origin))
    allowed = _TOLERANCE * (eager - origin).norm() + 1e-6 * eager.norm()
    return bool((replayed - eager).norm() <= allowed)


def _pinned(tensor: Tensor) -> Tensor:
    """Torch recycles pinned blocks, and not before the copies that read them have ended."""
    if tensor.is_cuda:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
