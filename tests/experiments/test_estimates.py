import numpy as np
import pytest
from scipy import stats

from gmac_dist.envs.lookup import atari_protocol
from gmac_dist.experiments import estimates
from gmac_dist.experiments.atari57 import expand_suite, human_normalized


def test_hand_computed_cases():
    assert estimates.iqm(np.array([100, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert estimates.iqm(np.array([1, 2, 9])) == 4
    assert estimates.optimality_gap(np.array([0, 0.5, 1, 7])) == 0.375
    ours, theirs = [np.array([1, 3]), np.array([5])], [np.array([1, 2]), np.array([9, 0, 0, 0])]
    assert estimates.probability_of_improvement(ours, theirs).value == (2.5 / 4 + 3 / 4) / 2
    np.testing.assert_allclose(human_normalized("pong", np.array([-20.7, 14.6])), [0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_iqm_and_its_stratified_interval_agree_with_scipy(seed):
    generator = np.random.default_rng(seed)
    games = [generator.normal(mean, 1, runs) for mean, runs in ((0, 9), (3, 5), (1, 7))]

    def pooled(*samples, axis=-1):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    interval = stats.bootstrap(games, pooled, method="percentile", n_resamples=20_000, rng=seed)
    estimate = estimates.stratified(estimates.iqm, games)
    assert estimate.value == pytest.approx(pooled(*games))
    assert estimate[1:] == pytest.approx(interval.confidence_interval, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_probability_of_improvement_is_mann_whitneys(seed):
    generator = np.random.default_rng(seed)
    x, y = generator.integers(1, 9, 12), generator.integers(0, 8, 15)

    def share(x, y, axis=-1):
        return stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / (12 * 15)

    interval = stats.bootstrap((x, y), share, method="percentile", rng=seed).confidence_interval
    estimate = estimates.probability_of_improvement([x], [y])
    assert estimate.value == pytest.approx(share(x, y))
    assert estimate[1:] == pytest.approx(interval, abs=0.02)


def test_bands_agree_with_scipy():
    curves = np.random.default_rng(0).normal(size=(12, 4))
    interval = stats.bootstrap([curves], np.mean, method="percentile", rng=0).confidence_interval
    np.testing.assert_allclose(estimates.mean_band(curves), [curves.mean(0), *interval], atol=0.06)


def test_atari57_names_57_playable_games():
    games = expand_suite(["Pong", "atari57"])
    assert len({atari_protocol(game)[0] for game in games}) == len(games) == 57
