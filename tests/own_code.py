"""What a user might bring."""

import gymnasium
import torch
from torch import nn

import gmac_dist


class Pay(gymnasium.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


class Narrow(nn.Sequential):
    def __init__(self, shape, width=16):
        super().__init__(nn.Flatten(), nn.LazyLinear(width), nn.LayerNorm(width), nn.Tanh())
        self.register_buffer("order", torch.arange(width).flip(0))

    def forward(self, inputs):
        return super().forward(inputs)[:, self.order]


class Absolute(gmac_dist.Critic):
    """The median of the lambda-return."""

    def __init__(self, features, settings):
        super().__init__()
        self.linear = nn.Linear(features, 1)

    def forward(self, features, keys):
        return self.linear(features)

    def distribution(self, predictions):
        return gmac_dist.GaussianMixture.from_samples(predictions)

    def targets(self, experience):
        return experience.returns

    def loss(self, features, targets):
        return (self.linear(features).squeeze(-1) - targets).abs()
