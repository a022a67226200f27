"""Normalises observations and rewards. It is part of the model, and is sent with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.envs.observations import Layout
from gmac_dist.rl.moments import Moments

_LIMIT = 10.0  # Standardised vectors are clipped to this.


class Normalizer(nn.Module):
    """`(x - centre) * gain + offset`. A vector has a centre, and an image an offset.

    Subtracting first makes a constant exactly zero, however large its gain.
    """

    centre: Tensor
    gain: Tensor
    offset: Tensor
    reward_gain: Tensor
    reward_limit: Tensor  # See `outliers`. Zero until there has been a reward.

    def __init__(self, layout: Layout, standardized: bool) -> None:
        super().__init__()
        self._layout, self._limited = layout, standardized and layout.vector_size > 0
        gain = torch.full(layout.input_shape, 1 / 255)
        gain.view(-1)[: layout.vector_size] = 1
        self.register_buffer("offset", torch.zeros(layout.input_shape))
        self.register_buffer("gain", gain)
        self.register_buffer("reward_gain", torch.ones(()))
        self.register_buffer("centre", torch.zeros(layout.input_shape if layout.vectors else 1))
        self.register_buffer("reward_limit", torch.zeros(()))
        self.register_load_state_dict_pre_hook(_add_what_format_1_lacks)

    def unpack(self, observations: Tensor) -> Tensor:  # [N, *shape] -> [N, *input_shape]
        if self._layout.shape == self._layout.input_shape:
            return observations
        vector_bytes = 4 * self._layout.vector_size
        vector = observations[:, :vector_bytes].flatten().clone().view(torch.float32)
        return torch.cat([vector.view(len(observations), -1), observations[:, vector_bytes:]], 1)

    def forward(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        """Only images are exact in a `dtype` of 16 bits."""
        layout = self._layout
        if not layout.vector_size:
            inputs = numbers.to(dtype, copy=True)
            return torch.addcmul(self.offset.to(dtype), inputs, self.gain.to(dtype), out=inputs)
        inputs = torch.addcmul(self.offset, numbers - self.centre, self.gain)
        if self._limited:
            (inputs[:, : layout.vector_size] if layout.images else inputs).clamp_(-_LIMIT, _LIMIT)
        return inputs

    def vector_statistics(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and the deviation, once they have been fitted."""
        mean, gain = (t[: self._layout.vector_size].cpu().numpy() for t in (self.centre, self.gain))
        return None if (gain == 1).all() else (mean, 1 / gain)

    def fit_observations(self, moments: Moments) -> None:
        vector = self._layout.vector_size
        sizes = [vector, *(image.size for image in self._layout.images)]
        means, variances = (
            torch.as_tensor(array).flatten().split(sizes)
            for array in (moments.mean, moments.variance)
        )
        centre, vector_variance = self._shared_by_cells(means[0], variances[0])
        gains, offsets = [(vector_variance + 1e-8).rsqrt()], []
        for mean, variance in zip(means[1:], variances[1:], strict=True):
            # Most pixels are static background, so the whole image shares one standard deviation,
            # of at least 8 grey levels.
            # Both numbers are exact in bfloat16, so that either precision scales images alike.
            gain = variance.mean().clamp(min=64).rsqrt().bfloat16()
            gains.append(gain.expand_as(mean))
            offsets.append((-mean * gain).bfloat16())
        self.gain.view(-1).copy_(torch.cat(gains))
        if vector:
            self.centre[:vector].copy_(centre)
        if offsets:
            self.offset.view(-1)[vector:].copy_(torch.cat(offsets))

    def fit_returns(self, moments: Moments) -> None:
        # The mean's share keeps the gain finite for returns that never vary.
        size = float(np.sqrt(moments.variance + 0.01 * moments.mean**2))
        self.reward_gain.fill_(1 / size if size > 0 else 1.0)

    def blend(self, start: "Normalizer", end: "Normalizer", share: float) -> None:
        """Sets the normalisation to `share` of the way from that of `start` to that of `end`."""
        torch.lerp(start.gain, end.gain, share, out=self.gain)
        torch.lerp(start.offset, end.offset, share, out=self.offset)
        if self._layout.vector_size:
            torch.lerp(start.centre, end.centre, share * end.gain / self.gain, out=self.centre)

    def move_centre(self, centre: Tensor) -> None:  # [vector_size]
        """Changes the centre and keeps the outputs, rounding included, as format 1 needs."""
        own, centre = slice(len(centre)), centre.to(self.centre)
        self.offset[own] = torch.addcmul(
            self.offset[own], centre - self.centre[own], self.gain[own]
        )
        self.centre[own] = centre

    def centre_on_zero_output(self) -> None:
        """Folds the offset into the centre. Another runtime would round large terms differently."""
        if size := self._layout.vector_size:
            self.move_centre((self.centre - self.offset / self.gain)[:size])

    def _shared_by_cells(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Pools each channel of a grid over its cells, so that a thing looks alike in each."""
        mean, variance, start = mean.clone(), variance.clone(), self._layout.plain_size
        for grid in self._layout.grids:
            own, start = slice(start, start + grid.size), start + grid.size
            means, variances = (part[own].view(-1, grid.shape[-1]) for part in (mean, variance))
            variances[:] = variances.mean(0) + means.var(0, correction=0)
            means[:] = means.mean(0)
        return mean, variance


def _add_what_format_1_lacks(
    normalizer: Normalizer, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    for name in ("centre", "reward_limit"):
        state.setdefault(prefix + name, torch.zeros_like(getattr(normalizer, name), device="cpu"))
