"""Dense tanh layers on oneDNN. Torch's default, MKL, takes twice as long on an AMD processor."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_LEAST_ROWS = 64  # With fewer, setting oneDNN up costs more than it saves.
_LEAST_COLUMNS = 32


def tanh_layers(inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`parameters` are each layer's weight and bias."""
    suits = _HAS_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32
    special = torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    if suits and not special and len(inputs) >= _LEAST_ROWS:
        return _TanhLayers.apply(inputs, *parameters)
    return plain_tanh_layers(inputs, parameters)


def plain_tanh_layers(inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        inputs = functional.linear(inputs, weight, bias).tanh_()
    return inputs


class _TanhLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *parameters: Tensor) -> Tensor:
        activations = [inputs]
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            activations.append(_linear(activations[-1], weight, bias, "tanh"))
        ctx.save_for_backward(*parameters, *activations)
        return activations[-1]

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        parameters, activations = saved[: len(needed) - 1], saved[len(needed) - 1 :]
        if torch.is_grad_enabled():  # TRPO differentiates this pass too, and oneDNN's is opaque.
            outputs = plain_tanh_layers(activations[0], parameters)
            wanted = list(compress((activations[0], *parameters), needed))
            found = iter(torch.autograd.grad(outputs, wanted, upstream, create_graph=True))
            return tuple(next(found) if need else None for need in needed)
        gradients = []
        for layer in reversed(range(len(activations) - 1)):
            inputs, outputs = activations[layer : layer + 2]
            inner = torch.ops.aten.tanh_backward.default(upstream, outputs)
            narrow = inputs.shape[1] < _LEAST_COLUMNS
            by_weight = (inputs.T @ inner).T if narrow else _linear(inner.T, inputs.T)
            gradients += [inner.sum(0), by_weight]
            upstream = _linear(inner, parameters[2 * layer].T) if layer or needed[0] else None
        return upstream, *reversed(gradients)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, then, [], "")
