"""A new critic: the median return.

Save as gmac_dist/networks/critics/median.py, and add to CRITICS in config/registry.py:

    "median": "networks.critics.median:MedianCritic",

Then: gmac train CartPole-v1 --critic median
"""

from torch import Tensor

from gmac_dist.networks.critics.scalar import ScalarCritic


class MedianCritic(ScalarCritic):
    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return (self(features, None)[:, 0] - targets[:, 0]).abs()
