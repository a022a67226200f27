"""Dense tanh layers on oneDNN. Torch's default, MKL, takes twice as long on an AMD processor."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_LEAST_ROWS = 64  # With fewer, setting oneDNN up costs more than it saves.
_LEAST_COLUMNS = 32


def tanh_layers(inputs: Tensor, parameters: list[Tensor], *, plain: bool) -> Tensor:
    """`parameters` are each layer's weight and bias. Second derivatives need `plain` layers."""
    plain = plain or torch.compiler.is_compiling() or not (_HAS_ONEDNN and inputs.is_cpu)
    if not plain and len(inputs) >= _LEAST_ROWS and inputs.dtype == torch.float32:
        return _TanhLayers.apply(inputs, *parameters)
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        inputs = functional.linear(inputs, weight, bias).tanh_()
    return inputs


class _TanhLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *parameters: Tensor) -> Tensor:
        weights, activations = parameters[::2], [inputs]
        for weight, bias in zip(weights, parameters[1::2], strict=True):
            activations.append(_linear(activations[-1], weight, bias, "tanh"))
        ctx.save_for_backward(*weights, *activations)
        return activations[-1]

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        depth, gradients = len(saved) // 2, []
        for layer in reversed(range(depth)):
            inputs, outputs = saved[depth + layer : depth + layer + 2]
            inner = torch.ops.aten.tanh_backward.default(upstream, outputs)
            narrow = inputs.shape[1] < _LEAST_COLUMNS
            gradients += [
                inner.sum(0),
                (inputs.T @ inner).T if narrow else _linear(inner.T, inputs.T),
            ]
            upstream = _linear(inner, saved[layer].T) if layer or ctx.needs_input_grad[0] else None
        return upstream, *reversed(gradients)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, then, [], "")
