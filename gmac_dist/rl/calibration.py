"""How well forecasts of the return match the returns that came."""

import math
from typing import NamedTuple

from torch import Tensor

from gmac_dist.rl.energy import energy_loss
from gmac_dist.rl.mixture import GaussianMixture

_NEGLIGIBLE_DISCOUNT = 0.01
# Without discounting, the return of an endless episode would never be known.
_LONGEST_HORIZON = 2000


class Calibration(NamedTuple):
    coverage_50: float  # The share of returns within the forecast's central 50%.
    coverage_90: float
    crps: float  # Continuous ranked probability score, in units of reward. Lower is better.


def calibration(forecasts: GaussianMixture, returns: Tensor) -> Calibration:  # [N, K], [N]
    returns = returns.unsqueeze(-1)
    off_centre = (forecasts.mass_up_to(returns) - 0.5).abs()
    half, most = ((off_centre <= level / 2).float().mean().item() for level in (0.5, 0.9))
    crps = energy_loss(forecasts, GaussianMixture.from_samples(returns)).mean() / 2
    return Calibration(half, most, crps.item())


def horizon(gamma: float) -> int:
    """The number of steps for which a real return is followed, before it is bootstrapped."""
    if gamma**_LONGEST_HORIZON > _NEGLIGIBLE_DISCOUNT:
        return _LONGEST_HORIZON
    return math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)) if gamma else 1
