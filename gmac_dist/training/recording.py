"""What a CUDA graph is to a GPU, for a CPU: the kernels of one call, to run again in place.

On a small network, most of a step goes to Python, autograd, views and allocation. A replay has none
of them. It runs the same kernels in the same order, so its results are the same to the bit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# A recording keeps every intermediate result. Past this size the kernels dominate anyway.
_MOST_BYTES = 16 * 2**20
_READ_ON_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_UNSUITED = {
    torch.ops.aten.lift_fresh.default,  # Its tensor was filled by Python.
    torch.ops.aten.mkldnn_rnn_layer.default,  # It gives other results without autograd.
}


class Recording(TorchDispatchMode):
    """Notes what runs within its `with` block. Only a `complete` one may be replayed."""

    def __init__(self) -> None:
        super().__init__()
        self.complete, self._bytes = True, 0
        self._calls: list[Callable[[], object]] = []

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first kernel would import Torch's compiler, which takes seconds.

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op in _UNSUITED or _READ_ON_THE_HOST.intersection(op.tags):
            self.complete = False
        # Memory stays in place, so a view that was taken once stays true.
        if self.complete and not op.is_view and torch.Tag.inplace_view not in op.tags:
            self._note(op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result)))
        return result

    def _note(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        call, outputs = partial(op._op, *args, **kwargs), tree_leaves(result)
        if all(returned.alias_info for returned in op._schema.returns):  # It works in place.
            self._calls.append(call)
            return
        tensors = [output for output in outputs if output is not None]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            self.complete = False  # Python may branch on such a result.
            return
        self._bytes += sum(tensor.nbytes for tensor in tensors)
        self.complete = self._bytes <= _MOST_BYTES
        writer, names = _writing_form(op)
        if len(names) == len(tensors) == len(outputs):
            targets = dict(zip(names, tensors, strict=True))
            self._calls.append(partial(writer._op, *args, **kwargs, **targets))
        else:
            self._calls.append(partial(_copy_results, call, outputs))


@cache
def _writing_form(op: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, if any, and the names of those arguments."""
    wanted = [(argument.name, argument.type) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        arguments = overload._schema.arguments
        targets = [argument.name for argument in arguments if argument.is_out]
        if targets and [(a.name, a.type) for a in arguments if not a.is_out] == wanted:
            return overload, targets
    return op, []


def _copy_results(call: Callable[[], Any], outputs: Sequence[Tensor | None]) -> None:
    results = call()
    results = [results] if isinstance(results, Tensor) else results
    for output, result in zip(outputs, results, strict=True):
        if output is not None:
            output.copy_(result)
