"""What a step's Python asks of Torch, in a form that can be compared from call to call."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

_QUESTIONS = ("__get__", "__len__", "dim", "size", "numel")  # Asking for a shape runs no kernel.


class Trace(TorchFunctionMode):
    """Lists Torch's functions with their Python arguments, and the tensors that come from outside.

    Two calls with the same list launch the same kernels on the same memory, and so one's capture
    may stand for the other.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.met_breakpoint = False
        self._origins: dict[int, tuple[Tensor, int]] = {}  # Holding a tensor keeps its id unique.

    def call(self, step: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        hook = sys.breakpointhook

        def note_breakpoint(*arguments: Any, **options: Any) -> Any:
            self.met_breakpoint = True
            return hook(*arguments, **options)

        self._remember(inputs)
        sys.breakpointhook = note_breakpoint
        try:
            with self:
                result = step(*inputs)
            self.calls.append(self._describe(result))
        finally:
            sys.breakpointhook = hook
            self._origins.clear()
        return result

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = function.__name__, self._describe((args, kwargs or {}))
        result = function(*args, **kwargs or {})
        if function.__name__ not in _QUESTIONS or isinstance(result, Tensor):
            self.calls.append(call)
        self._remember(result)
        return result

    def _remember(self, value: Any) -> None:
        for tensor in tensors_in(value):
            self._origins.setdefault(id(tensor), (tensor, len(self._origins)))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            known = self._origins.get(id(value))
            return ("made", known[1]) if known else ("at", value.data_ptr(), value.shape)
        if isinstance(value, Mapping):
            return [(key, self._describe(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return list(map(self._describe, value))
        if isinstance(value, slice):
            return self._describe((value.start, value.stop, value.step))
        if isinstance(value, np.ndarray):
            return value.tobytes()
        return repr(value) if isinstance(value, int | float | str | np.generic) else type(value)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Over a tensor, or tuples and dicts of them."""
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple([map_tensors(function, item) for item in value])
    return function(value)
