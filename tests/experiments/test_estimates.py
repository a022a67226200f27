from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from gmac_dist.analysis.experiments import estimates
from gmac_dist.analysis.experiments.atari57 import expand_suite, human_normalized
from gmac_dist.envs.lookup import atari_protocol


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

    level = 1 - 2 * stats.norm.sf((5 / 4) ** 0.5 * 2.776)
    interval = stats.bootstrap(
        games, pooled, method="percentile", n_resamples=50_000, confidence_level=level, rng=seed
    )
    estimate = estimates.stratified(estimates.iqm, games)
    assert estimate.value == pytest.approx(pooled(*games))
    assert estimate[1:] == pytest.approx(interval.confidence_interval, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_probability_of_improvement_is_mann_whitneys(seed):
    generator = np.random.default_rng(seed)
    x, y = generator.integers(1, 9, 12), generator.integers(0, 8, 15)

    def share(x, y, axis=-1):
        return stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / (12 * 15)

    assert estimates.probability_of_improvement([x], [y]).value == pytest.approx(share(x, y))
    assert estimates.p_value([x], [y]) == pytest.approx(stats.mannwhitneyu(x, y).pvalue, abs=0.03)


def test_bands_agree_with_scipy():
    curves = np.random.default_rng(0).normal(size=(12, 4))
    interval = stats.ttest_1samp(curves, 0).confidence_interval()
    np.testing.assert_allclose(estimates.mean_band(curves), [curves.mean(0), *interval])


SCORES = {
    "normal": lambda generator, size: generator.normal(size=size),
    "skewed": lambda generator, size: generator.lognormal(0, 0.6, size),
    "two peaks": lambda generator, size: generator.normal(generator.integers(2, size=size), 0.2),
}


def studies_with_a_verdict(arms, games, pooled, gap, studies):
    generator, count = np.random.default_rng([arms, games]), 0
    for study in range(studies):
        scores = list(SCORES.values())[study % 3](generator, (arms, games, 5))
        scores[0] += gap
        groups = [scores] if pooled else [scores[:, [game]] for game in range(games)]
        pairs = [pair for group in groups for pair in combinations(map(list, group), 2)]
        count += any("better" in verdict for verdict in estimates.verdicts(pairs))
    return count / studies


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize(("games", "pooled"), [(1, False), (3, False), (3, True)])
def test_identical_arms_get_a_verdict_in_at_most_one_study_in_twenty(
    monkeypatch, arms, games, pooled
):
    monkeypatch.setattr(estimates, "REPEATS", 4000)
    assert studies_with_a_verdict(arms, games, pooled, gap=0, studies=300) <= 0.05


@pytest.mark.parametrize(("arms", "games"), [(2, 1), (4, 1), (4, 3)])
def test_a_real_difference_gets_its_verdict(arms, games):
    assert studies_with_a_verdict(arms, games, pooled=True, gap=5, studies=15) >= 0.9


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("games", [1, 3])
def test_intervals_of_five_seeds_hold_the_truth_nine_times_in_ten(monkeypatch, kind, games):
    monkeypatch.setattr(estimates, "REPEATS", 4000)
    draw, held = partial(SCORES[kind], np.random.default_rng(0)), Counter()
    many = draw(10**6)
    truths = {"iqm": estimates.iqm(many), "gap": estimates.optimality_gap(many)}
    truths |= {gap: np.mean(many + gap > draw(10**6)) for gap in (0, 1, 3)}
    for _ in range(studies := 600):
        ours, theirs = draw((2, games, 5))
        found = {gap: estimates.probability_of_improvement(ours + gap, theirs) for gap in (0, 1, 3)}
        found["iqm"] = estimates.stratified(estimates.iqm, ours)
        if games > 1:  # Only suites have it.
            found["gap"] = estimates.stratified(estimates.optimality_gap, ours)
        held.update(name for name, e in found.items() if e.low <= truths[name] <= e.high)
        _, low, high = estimates.mean_band(np.c_[ours[0], [-9] * 5, [9] * 5])[:, 0]
        held["band"] += low <= many.mean() <= high
    assert min(held[name] for name in (*found, "band")) / studies >= 0.9, held


def test_atari57_names_57_playable_games():
    games = expand_suite(["Pong", "atari57"])
    assert len({atari_protocol(game)[0] for game in games}) == len(games) == 57
