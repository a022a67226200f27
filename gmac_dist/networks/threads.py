"""Several cores for one network, as shards of a batch that each run on a single thread.

Torch's own threads meet after every kernel, and spin while they wait. When another process holds
one of their cores, every kernel waits for that core, and training all but stops. Shards meet once
per pass, and sleep. Their number is fixed, so results do not depend on what else is running.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

LEAST_ROWS = 16  # In a smaller shard, Python would take longer than the kernels.


class _Budget(threading.local):
    threads = 1
    in_pool = False


_budget = _Budget()


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Within this block, `sharded` uses up to `count` threads, and each kernel uses one."""
    before = _budget.threads, torch.get_num_threads()
    set_cpu_threads(count)
    try:
        yield
    finally:
        _budget.threads = before[0]
        torch.set_num_threads(before[1])


def set_cpu_threads(count: int) -> None:
    _budget.threads = count
    torch.set_num_threads(1)


def thread_count() -> int:
    return _budget.threads


def in_pool_thread() -> bool:
    return _budget.in_pool


def thread_map[Result](function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Like `map`, with the calls side by side. Those that find no free core run in this thread."""
    calls, grad_enabled = list(zip(*arguments, strict=True)), torch.is_grad_enabled()
    if len(calls) == 1 or _budget.threads == 1:
        return [function(*call) for call in calls]

    def in_callers_mode(call: tuple[Any, ...]) -> Result:
        with torch.set_grad_enabled(grad_enabled):
            return function(*call)

    futures = [_pool(_budget.threads - 1).submit(in_callers_mode, call) for call in calls[1:]]
    with cpu_threads(1):
        results = {0: function(*calls[0])}
        for index, future in reversed(list(enumerate(futures, 1))):
            if future.cancel():
                results[index] = function(*calls[index])
    return [results[i] if i in results else futures[i - 1].result() for i in range(len(calls))]


def sharded(
    function: Callable[..., Tensor], parameters: Iterable[Tensor], *inputs: Tensor
) -> Tensor:
    """`function(*inputs)`, for a function of each row alone whose weights are `parameters`.

    It has no second derivative. For that, call it within `cpu_threads(1)`.
    """
    count = min(_budget.threads, len(inputs[0]) // LEAST_ROWS) if _budget.threads > 1 else 1
    if count <= 1 or not inputs[0].is_cpu:
        return function(*inputs)
    shards = [tensor.tensor_split(count) for tensor in inputs]
    outputs = thread_map(function, *shards)
    if not outputs[0].requires_grad:
        return torch.cat(outputs)
    sources = [[t for t in shard if t.requires_grad] for shard in zip(*shards, strict=True)]
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return _Join.apply(outputs, sources, trained, *(t for own in sources for t in own), *trained)


class _Join(torch.autograd.Function):
    """`torch.cat`, but the shards' backward passes run side by side rather than in turn."""

    @staticmethod
    def forward(
        ctx: Any,
        outputs: list[Tensor],
        sources: list[list[Tensor]],
        parameters: list[Tensor],
        *_: Tensor,
    ) -> Tensor:
        ctx.shards = outputs, sources, parameters
        return torch.cat(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        outputs, sources, parameters = ctx.shards

        def differentiate(output: Tensor, own: list[Tensor], slope: Tensor) -> Sequence[Tensor]:
            return torch.autograd.grad(
                output,
                [*own, *parameters],
                slope,
                # The caller may retain its graph too. This one is freed with it.
                retain_graph=True,
                materialize_grads=True,
            )

        found = thread_map(differentiate, outputs, sources, upstream.tensor_split(len(outputs)))
        count = len(sources[0])
        by_source = [gradient for shard in found for gradient in shard[:count]]
        by_parameter = zip(*(shard[count:] for shard in found), strict=True)
        return None, None, None, *by_source, *(reduce(torch.add, parts) for parts in by_parameter)


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    def prepare() -> None:
        _budget.in_pool = True
        torch.set_num_threads(1)

    return ThreadPoolExecutor(size, "shard", prepare)
