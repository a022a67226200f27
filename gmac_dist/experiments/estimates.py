"""Aggregate scores and their intervals, after Agarwal et al. 2021 (rliable).

Scores come as one array of runs per game. Games may differ in their number of runs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

REPEATS = 50_000
_BAND_REPEATS = 2_000
_PERCENTILES = (2.5, 97.5)
Games = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """With its 95% bootstrap interval."""

    value: float
    low: float
    high: float


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def optimality_gap(scores: np.ndarray) -> np.ndarray:
    return 1 - np.minimum(scores, 1).mean(-1)


def stratified(statistic: Callable[[np.ndarray], np.ndarray], games: Games) -> Estimate:
    """A statistic of all scores pooled. The bootstrap resamples runs within each game."""
    generator = np.random.default_rng(0)
    resampled = np.hstack([generator.choice(runs, (REPEATS, len(runs))) for runs in games])
    return _estimate(statistic(np.concatenate(games)), statistic(resampled))


def probability_of_improvement(ours: Games, theirs: Games) -> Estimate:
    """The share of pairs of runs that ours wins, ties counting half, averaged over games."""
    generator, value, resampled = np.random.default_rng(0), 0.0, np.zeros(REPEATS)
    for x, y in zip(ours, theirs, strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        weights = (_resampling_weights(generator, len(runs), REPEATS) for runs in (x, y))
        value += wins.mean()
        resampled += ((next(weights) @ wins) * next(weights)).sum(1)
    return _estimate(value / len(ours), resampled / len(ours))


def mean_band(curves: np.ndarray) -> np.ndarray:  # [runs, points] -> [3, points]
    """The mean curve, and the lower and upper edges of its bootstrap band."""
    weights = _resampling_weights(np.random.default_rng(0), len(curves), _BAND_REPEATS)
    return np.vstack([curves.mean(0), np.percentile(weights @ curves, _PERCENTILES, axis=0)])


def enough_seeds(games: Games) -> bool:
    """With fewer, a bootstrap interval is far too narrow to trust."""
    fewest = min(map(len, games))
    return fewest >= 5 or (fewest >= 3 and len(games) >= 5)


def _resampling_weights(generator: np.random.Generator, runs: int, repeats: int) -> np.ndarray:
    """Each run's share in each resample."""
    return generator.multinomial(runs, np.full(runs, 1 / runs), repeats) / runs


def _estimate(value: float | np.ndarray, resampled: np.ndarray) -> Estimate:
    return Estimate(float(value), *np.percentile(resampled, _PERCENTILES).tolist())
