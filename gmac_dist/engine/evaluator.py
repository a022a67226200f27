"""Plays held-out episodes with a run's current weights."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np


class Scores(NamedTuple):
    mean: float
    std: float
    played: int  # The steps that the evaluation took.
    info: Mapping[str, float] = {}  # The mean of each number from the episodes' last info.


class Scorer(Protocol):
    def __call__(self, model: Mapping[str, np.ndarray], steps: int, threads: int) -> Scores:
        """`steps` is how long the `model` has been trained. It picks the episodes."""


class Evaluator(Protocol):
    """Makes one evaluation at a time."""

    def start(self, model: Mapping[str, np.ndarray], steps: int) -> None: ...

    def result(self, *, wait: bool) -> Scores | None:
        """None if it has not finished. Raises `EvaluationError` if it never will."""

    def close(self) -> None: ...


class EvaluationError(Exception):
    pass


class LocalEvaluator:
    """Evaluates in the caller's process, at the moment that it is asked."""

    def __init__(self, score: Scorer, threads: int) -> None:
        self._score, self._threads = score, threads

    def start(self, model: Mapping[str, np.ndarray], steps: int) -> None:
        self._scores = self._score(model, steps, self._threads)

    def result(self, *, wait: bool) -> Scores | None:
        return self._scores

    def close(self) -> None:
        pass
