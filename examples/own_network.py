"""A torso of your own. It maps a batch of scaled observations to [batch, features]."""

from torch import nn

import gmac_dist


def small_torso(shape):
    return nn.Sequential(nn.Linear(shape[0], 64), nn.LayerNorm(64), nn.GELU())


run = gmac_dist.train("CartPole-v1", network=small_torso, target_score=200, workers=0)
policy = gmac_dist.load(run.path, network=small_torso)
print("action", policy.act([0, 0, 0.05, 0]))
print(run.metrics[["steps", "score", "crps"]].tail())
