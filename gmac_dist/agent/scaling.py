"""Scaling of observations and rewards. It is part of the model, so it travels with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.envs.spaces import Spaces
from gmac_dist.rl.moments import Moments


class Scaling(nn.Module):
    offset: Tensor
    gain: Tensor
    reward_gain: Tensor

    def __init__(self, spaces: Spaces, standardized: bool) -> None:
        super().__init__()
        self.images = spaces.images
        self.limit = 10.0 if standardized and not self.images else None
        self.register_buffer("offset", torch.zeros(spaces.input_shape))
        self.register_buffer(
            "gain", torch.full(spaces.input_shape, 1 / 255 if self.images else 1.0)
        )
        self.register_buffer("reward_gain", torch.ones(()))

    def forward(self, observations: Tensor, dtype: torch.dtype) -> Tensor:
        inputs = observations.to(dtype, copy=True)
        torch.addcmul(self.offset.to(dtype), inputs, self.gain.to(dtype), out=inputs)
        return inputs if self.limit is None else inputs.clamp_(-self.limit, self.limit)

    def fit_observations(self, moments: Moments) -> None:
        mean = torch.as_tensor(moments.mean)
        if self.images:
            # Most pixels are still background, so all share one spread, of at least 8 grey levels.
            # Both numbers are exact in bfloat16, so that either precision scales images alike.
            gain = torch.tensor(max(moments.variance.mean(), 64.0)).rsqrt().bfloat16()
            offset = (-mean * gain).bfloat16()
        else:
            gain = torch.as_tensor(moments.variance + 1e-8).rsqrt()
            offset = -mean * gain
        self.gain.copy_(gain)
        self.offset.copy_(offset)

    def fit_returns(self, moments: Moments) -> None:
        # The mean's share keeps the gain finite for returns that never vary.
        size = float(np.sqrt(moments.variance + 0.01 * moments.mean**2))
        self.reward_gain.fill_(1 / size if size > 0 else 1.0)
