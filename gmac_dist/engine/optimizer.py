"""One clipped optimiser step on a flat model. All state is on its device, as graphs need."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from gmac_dist.config import RunSettings
from gmac_dist.engine.flat import FlatModel
from gmac_dist.engine.muon import Muon
from gmac_dist.networks.network import stored_name, to_array


class Optimizer:
    def __init__(self, flat: FlatModel, settings: RunSettings) -> None:
        self._flat, self._settings = flat, settings
        self.lr = flat.values.new_tensor(settings.lr)
        self._steps = flat.values.new_zeros(())
        self._mean = torch.zeros_like(flat.parameters)
        self._square = torch.full_like(flat.parameters, settings.optimizer == "rmsprop")
        self._muon, self._adam_from = None, 0
        if settings.optimizer == "muon" and flat.matrices:
            self._adam_from = end = flat.matrices_end
            self._muon = Muon(flat.parameters[:end], flat.matrices)

    @property
    def changes(self) -> list[Tensor]:
        """All tensors that a backward pass and a step write to."""
        return [self._flat.values, self._flat.gradient, self._mean, self._square, self._steps]

    def step(self) -> Tensor:
        """Apply the model's gradient, and return the norm that it had before clipping."""
        gradient = self._flat.gradient
        norm = gradient.dot(gradient).sqrt_()
        gradient *= (self._settings.max_grad_norm / norm).clamp(max=1)
        if self._muon:
            self._muon.step(gradient[: self._adam_from], self._mean[: self._adam_from], self.lr)
        if self._settings.optimizer == "rmsprop":
            self._rmsprop(gradient)
        else:
            self._adam(gradient)
        return norm

    def export(self) -> dict[str, np.ndarray]:
        return {name: to_array(tensor) for name, tensor in self._state().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._state().items():
            tensor.copy_(torch.tensor(arrays[name]))

    def _adam(self, gradient: Tensor) -> None:
        # The functional form spares every start-up the import of Torch's compiler.
        own = slice(self._adam_from, None)
        adam(
            [self._flat.parameters[own]],
            [gradient[own]],
            [self._mean[own]],
            [self._square[own]],
            max_exp_avg_sqs=[],
            state_steps=[self._steps],
            fused=True,
            capturable=gradient.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=0.0,
            eps=self._settings.optimizer_eps,
            maximize=False,
        )

    def _rmsprop(self, gradient: Tensor) -> None:
        """Epsilon is inside the root and the average starts at 1, unlike in Torch's RMSprop."""
        self._square.lerp_(gradient.square(), 0.01)
        scale = (self._square + self._settings.optimizer_eps).rsqrt_().mul_(self.lr)
        self._flat.parameters.addcmul_(gradient, scale, value=-1)

    def _state(self) -> dict[str, Tensor]:
        """The state by parameter name, so that checkpoints do not depend on the flat layout."""
        state = {"steps": self._steps}
        for kind, flat in (("mean", self._mean), ("square", self._square)):
            state |= {
                f"{kind}/{stored_name(name)}": view
                for name, view in self._flat.by_name(flat).items()
            }
        return state
