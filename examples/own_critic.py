"""A critic of your own: one Gaussian, fitted to SR(lambda) targets by maximum likelihood."""

import torch
from torch import nn

import gmac_dist


class GaussianCritic(gmac_dist.Critic):
    def __init__(self, features, settings):
        super().__init__()
        self.linear = nn.Linear(features, 2)

    def forward(self, features, keys):
        return self.linear(features)

    def distribution(self, predictions):
        mean, spread = predictions.chunk(2, -1)
        variance = nn.functional.softplus(spread) + 0.01
        return gmac_dist.GaussianMixture(torch.ones_like(mean), mean, variance)

    def targets(self, experience):
        def draw(predictions, keys):  # 16 particles, each a mean and a variance.
            _, mean, variance = self.distribution(predictions)
            return torch.stack([mean, variance], -2).expand(-1, -1, -1, 16)

        return gmac_dist.sr_lambda_targets(experience, draw)

    def loss(self, features, targets):
        _, mean, variance = self.distribution(self.linear(features))
        target_means, target_variances = targets.unbind(-2)
        squared_errors = (target_means - mean).square() + target_variances
        return (squared_errors / variance + variance.log()).mean(-1) / 2


run = gmac_dist.train("CartPole-v1", critic=GaussianCritic, target_score=200, workers=0)
returns = gmac_dist.load(run.path, critic=GaussianCritic).value_distribution([0, 0, 0.05, 0])
print("central 90% of the return:", returns.quantile([0.05, 0.95]))
