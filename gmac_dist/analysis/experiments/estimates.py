"""Aggregate scores (Agarwal et al. 2021), with intervals and tests that hold for few seeds.

Scores come as one array of runs per environment. Their numbers of runs may differ.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

REPEATS = 50_000
LEVEL = 0.05

ScoresByEnv = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def optimality_gap(scores: np.ndarray) -> np.ndarray:
    return 1 - np.minimum(scores, 1).mean(-1)


def stratified(statistic: Callable[[np.ndarray], np.ndarray], envs: ScoresByEnv) -> Estimate:
    """A statistic of all scores pooled. The bootstrap resamples runs within each environment.

    Its plain percentiles are too close for few runs, so they are expanded (Hesterberg 2015).
    """
    generator, runs = np.random.default_rng(0), max(2, min(map(len, envs)))
    resampled = np.hstack([generator.choice(env, (REPEATS, len(env))) for env in envs])
    # One environment may hold all the variance, so more of them add no degrees of freedom.
    tail = stats.norm.sf(math.sqrt(runs / (runs - 1)) * stats.t.isf(LEVEL / 2, runs - 1))
    low, high = np.quantile(statistic(resampled), [tail, 1 - tail]).tolist()
    return Estimate(float(statistic(np.concatenate(envs))), low, high)


def probability_of_improvement(ours: ScoresByEnv, theirs: ScoresByEnv) -> Estimate:
    """The share of pairs of runs that ours wins, ties counting half, averaged over environments.

    The interval is Newcombe's (2006), which keeps a width when one side wins every pair.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(np.mean([_wins(x, y) for x, y in pairs]))
    p = np.linspace(0, 1, 2001)
    shape = (1 - p) / (2 - p) + p / (1 + p)
    variance = sum(
        p * (1 - p) * (1 + ((len(x) + len(y)) / 2 - 1) * shape) / (len(x) * len(y))
        for x, y in pairs
    )
    half_a_pair = 0.5 / sum(len(x) * len(y) for x, y in pairs)
    reach = stats.norm.isf(LEVEL / 2) * np.sqrt(variance) / len(pairs) + half_a_pair
    plausible = p[abs(p - value) <= reach]
    return Estimate(value, plausible.min(initial=value), plausible.max(initial=value))


def p_value(ours: ScoresByEnv, theirs: ScoresByEnv) -> float:
    """The two-sided p-value of the improvement, by permuting each environment's runs."""
    generator = np.random.default_rng(0)
    options = {"vectorized": True, "n_resamples": REPEATS, "random_state": generator}
    tests = [stats.permutation_test(xy, _wins, **options) for xy in zip(ours, theirs, strict=True)]
    if len(tests) == 1:
        return float(tests[0].pvalue)
    found: float = sum(test.statistic - 0.5 for test in tests)
    by_chance = np.sum([generator.choice(t.null_distribution - 0.5, REPEATS) for t in tests], 0)
    return float(1 + np.sum(np.abs(by_chance) >= abs(found) - 1e-9)) / (1 + REPEATS)


def least_p_value(ours: ScoresByEnv, theirs: ScoresByEnv) -> float:
    """What `p_value` would give if one side won every pair."""
    orders = (math.comb(len(x) + len(y), len(x)) for x, y in zip(ours, theirs, strict=True))
    return 2 / min(math.prod(orders), 2 * REPEATS)


def significant(p_values: Sequence[float]) -> list[bool]:
    """Which tests pass Holm's method, which keeps the chance of any false finding in `LEVEL`."""
    passed = [False] * len(p_values)
    for rank, index in enumerate(np.argsort(p_values).tolist()):
        if p_values[index] > LEVEL / (len(p_values) - rank):
            break
        passed[index] = True
    return passed


def verdicts(pairs: Sequence[tuple[ScoresByEnv, ScoresByEnv]]) -> list[str]:
    """A verdict for each pair, corrected for making all of the study's comparisons together."""
    testable = [n for n, (x, y) in enumerate(pairs) if enough_seeds(x) and enough_seeds(y)]
    found = dict(zip(testable, significant([p_value(*pairs[n]) for n in testable]), strict=True))

    def verdict(number: int, x: ScoresByEnv, y: ScoresByEnv) -> str:
        if found.get(number):
            return "X is better" if probability_of_improvement(x, y).value > 0.5 else "Y is better"
        hopeless = number not in found or least_p_value(x, y) > LEVEL / len(testable)
        return "too few seeds to tell" if hopeless else "no clear difference"

    return [verdict(number, *pair) for number, pair in enumerate(pairs)]


def mean_band(curves: np.ndarray) -> np.ndarray:  # [runs, points] -> [3, points]
    """The mean curve, with Student's interval, or for too few runs with their range."""
    mean = curves.mean(0)
    if not enough_seeds([curves]):
        return np.vstack([mean, curves.min(0), curves.max(0)])
    reach = stats.t.isf(LEVEL / 2, len(curves) - 1) * curves.std(0, ddof=1) / math.sqrt(len(curves))
    return np.vstack([mean, mean - reach, mean + reach]).clip(curves.min(), curves.max())


def enough_seeds(envs: ScoresByEnv) -> bool:
    """Whether intervals make sense. With fewer runs, even their range covers less than 90%."""
    fewest = min(map(len, envs))
    return fewest >= 5 or (fewest >= 3 and len(envs) >= 5)


def _wins(ours: np.ndarray, theirs: np.ndarray, axis: int = -1) -> np.ndarray:
    """From the ranks, as in Mann and Whitney's test. The runs lie along the last axis."""
    count, ranks = ours.shape[-1], stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1)
    return (ranks[..., :count].mean(-1) - (count + 1) / 2) / theirs.shape[-1]
