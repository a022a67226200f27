"""Scaling of observations and rewards. It is part of the model, so it travels with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.envs.observations import Layout
from gmac_dist.rl.moments import Moments

_LIMIT = 10.0  # Of a standardised vector's entries.


class Scaling(nn.Module):
    offset: Tensor
    gain: Tensor
    reward_gain: Tensor

    def __init__(self, layout: Layout, standardized: bool) -> None:
        super().__init__()
        self._layout, self._limited = layout, standardized and layout.vector_size > 0
        gain = torch.full(layout.input_shape, 1 / 255)
        gain.view(-1)[: layout.vector_size] = 1
        self.register_buffer("offset", torch.zeros(layout.input_shape))
        self.register_buffer("gain", gain)
        self.register_buffer("reward_gain", torch.ones(()))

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
        inputs = torch.addcmul(self.offset, numbers, self.gain)
        if self._limited:
            (inputs[:, : layout.vector_size] if layout.images else inputs).clamp_(-_LIMIT, _LIMIT)
        return inputs

    def fit_observations(self, moments: Moments) -> None:
        sizes = [self._layout.vector_size, *(image.size for image in self._layout.images)]
        means, variances = (
            torch.as_tensor(array).flatten().split(sizes)
            for array in (moments.mean, moments.variance)
        )
        gains = [(variances[0] + 1e-8).rsqrt()]
        offsets = [-means[0] * gains[0]]
        for mean, variance in zip(means[1:], variances[1:], strict=True):
            # Most pixels are still background, so all share one spread, of at least 8 grey levels.
            # Both numbers are exact in bfloat16, so that either precision scales images alike.
            gain = variance.mean().clamp(min=64).rsqrt().bfloat16()
            gains.append(gain.expand_as(mean))
            offsets.append((-mean * gain).bfloat16())
        self.gain.view(-1).copy_(torch.cat(gains))
        self.offset.view(-1).copy_(torch.cat(offsets))

    def fit_returns(self, moments: Moments) -> None:
        # The mean's share keeps the gain finite for returns that never vary.
        size = float(np.sqrt(moments.variance + 0.01 * moments.mean**2))
        self.reward_gain.fill_(1 / size if size > 0 else 1.0)
