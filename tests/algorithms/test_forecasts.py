import numpy as np
import pytest

from gmac_dist.algorithms.forecasts import OpenForecasts
from gmac_dist.algorithms.rollout import Rollout


@pytest.mark.parametrize("length", [1, 3, 20])
def test_forecasts_meet_the_returns_that_followed_them(length):
    """Each prediction is its own time and column, so a forecast shows where it began and ended."""
    steps, num_envs, gamma, horizon = 240, 4, 0.6, 10
    generator = np.random.default_rng(length)
    rewards = generator.normal(size=(steps, num_envs))
    terminated, truncated = generator.random((2, steps, num_envs)) < 0.06
    predictions = np.stack(np.indices((steps, num_envs)), -1)
    follower, forecasts = OpenForecasts(num_envs, gamma), []
    for start in range(0, steps, length):
        fields = (f[start : start + length] for f in (predictions, rewards, terminated, truncated))
        rollout = Rollout(
            None,
            None,
            None,
            None,
            *fields,
            *[None] * 4,
            np.ones((length, num_envs), bool),
            None,
            None,
        )
        forecasts += follower.follow(rollout, reward_gain=2.0)

    endings = set()
    for forecast in forecasts:
        (t, column), earned, discount = map(int, forecast.prediction), 0, 1
        for _ in range(horizon):
            if truncated[t, column] and not terminated[t, column]:
                endings.add("truncated")
                break
            earned, discount = earned + discount * rewards[t, column], discount * gamma
            if terminated[t, column]:
                endings.add("terminated")
                discount = 0
                break
            t += 1
        else:
            endings.add("horizon")
        assert (forecast.earned, forecast.rest_weight) == pytest.approx((earned, discount / 2))
        assert forecast.rest == [t, column]
    assert endings == {"truncated", "terminated", "horizon"}
    assert len(forecasts) >= num_envs * steps // (horizon + 1 + length)
