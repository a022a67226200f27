"""Keeps an environment's outliers out of the running statistics, which would never forget them.

Values that recur are not outliers, so the limits grow to include them.
"""

import logging

import numpy as np

from gmac_dist.networks.normalizer import Normalizer

RECURRENCES = 8  # After this many rewards of a size, that size counts as normal.
_DEVIATIONS = 30  # The network sees at most 10.
_REWARD_FACTOR = 100

log = logging.getLogger(__name__)


class Outliers:
    """Clips outliers in a worker. It warns once about observations, and once about rewards."""

    def __init__(self, env: str, normalizer: Normalizer) -> None:
        self._env, self._normalizer = env, normalizer
        self._reported: set[str] = set()

    def limit_observations(self, vectors: np.ndarray) -> np.ndarray:  # [N, D]
        """Clips observations for the running statistics only. The network clips its own inputs."""
        if statistics := self._normalizer.vector_statistics():
            mean, deviation = statistics
            reach = _DEVIATIONS * deviation
            if not (np.abs(vectors - mean) > reach).any():
                return vectors
            limited = vectors.clip(mean - reach, mean + reach)
        else:
            ordered, trimmed = np.sort(vectors, 0), min(1 + len(vectors) // 100, len(vectors) // 3)
            usual = vectors.clip(ordered[trimmed], ordered[-1 - trimmed])
            reach = _DEVIATIONS * np.maximum(np.ptp(usual, 0), 1)
            limited = np.where(np.abs(vectors - usual) > reach, usual, vectors)
        # A binary feature that is set for the first time is clipped too, but needs no warning.
        if (far := np.abs(vectors - limited) > np.maximum(reach, _DEVIATIONS)).any():
            self._report("an observation", vectors[far][0], "the running statistics")
        return limited

    def limit_rewards(self, rewards: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """Clips rewards. `largest` is `largest_rewards(rewards)`."""
        limit = float(self._normalizer.reward_limit)
        if not limit or len(largest) == RECURRENCES:
            limit = max(limit, reward_limit(largest))
        if not len(largest) or largest[-1] <= limit:
            return rewards
        self._report("a reward", rewards.flat[np.abs(rewards).argmax()], "training, not in scores")
        return rewards.clip(-limit, limit)

    def _report(self, kind: str, value: float, where: str) -> None:
        if kind not in self._reported:
            self._reported.add(kind)
            log.warning(
                f"{self._env} gave {kind} of {value:.3g}, an outlier far beyond the others. "
                f"Unless such values recur, they are limited in {where}."
            )


def largest_rewards(rewards: np.ndarray) -> np.ndarray:
    """The largest few absolute values of the nonzero rewards, in rising order."""
    return np.sort(np.abs(rewards[rewards != 0]))[-RECURRENCES:]


def reward_limit(largest: np.ndarray) -> float:
    return _REWARD_FACTOR * float(largest[0]) if len(largest) else 0.0
