"""Means and variances that can be measured apart and merged."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    count: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls) -> "Moments":
        return cls(0, np.zeros(()), np.zeros(()))

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":  # [N, ...]
        return cls(len(samples), samples.mean(0, np.float64), samples.var(0, np.float64))

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both samples together (Chan, Golub and LeVeque 1979)."""
        if not other.count:
            return self
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(count, self.mean + share * gap, variance)
