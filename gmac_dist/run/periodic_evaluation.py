"""Decides when a run in progress is evaluated, and keeps the results."""

import logging
from math import inf

from gmac_dist.config import RunSettings
from gmac_dist.engine.evaluator import EvaluationError, Evaluator
from gmac_dist.engine.learner import AnyLearner
from gmac_dist.engine.messages import Snapshot
from gmac_dist.engine.tally import Tally
from gmac_dist.errors import TrainingError
from gmac_dist.run.logs import Evaluation, Logs
from gmac_dist.run.summary import BestSoFar, History, model_snapshot

_MOST_FAILURES = 4  # In a row.

log = logging.getLogger(__name__)


class PeriodicEvaluation:
    """Training waits for an evaluation that is overdue, unless the run has an `eval_share`."""

    def __init__(
        self,
        settings: RunSettings,
        evaluator: Evaluator,
        logs: Logs,
        history: History,
        best: BestSoFar,
        steps: int,
    ) -> None:
        self._every, self._share = settings.eval_intervals
        self._evaluator, self._logs, self._history, self._best = evaluator, logs, history, best
        self._pending: tuple[Snapshot, float] | None = None  # With the run's clock.
        self._due, self._last, self._failures = self._after(steps), -1, 0

    @property
    def pause_at(self) -> float:
        """The steps at which the learner is to hand over its weights, if that must be exact."""
        return self._due if self._every and not self._share else inf

    def advance(self, tally: Tally, learner: AnyLearner, now: float, *, last: bool) -> None:
        """Takes a finished evaluation, and starts one that is due. It waits for the `last` one."""
        self._collect(wait=last or (tally.steps >= self._due and not self._share))
        if not self._pending and (last or tally.steps >= self._due) and tally.steps > self._last:
            snapshot = model_snapshot(tally, learner)
            self._pending, self._last = (snapshot, now), tally.steps
            self._due = self._after(tally.steps)
            self._evaluator.start(snapshot.section("model"), tally.steps)
            self._collect(wait=last)

    def _after(self, steps: int) -> float:
        return (steps // self._every + 1) * self._every if self._every else steps + 1

    def _collect(self, *, wait: bool) -> None:
        if self._pending is None:
            return
        try:
            scores = self._evaluator.result(wait=wait)
        except EvaluationError as error:
            self._pending, self._failures = None, self._failures + 1
            if self._failures == _MOST_FAILURES:
                raise TrainingError(
                    f"{self._failures} evaluations in a row failed: {error}"
                ) from None
            log.warning(f"The evaluation at step {self._last:,} is left out: {error}.")
            return
        if scores is None:
            return
        (snapshot, seconds), self._pending, self._failures = self._pending, None, 0
        self._logs.add_evaluation(
            Evaluation(self._last, round(seconds, 3), scores.mean, scores.std), scores.info
        )
        self._history.eval_score = scores.mean
        self._best.offer(scores.mean, lambda: snapshot)
        if self._share:
            self._due = max(self._due, self._last + scores.played / self._share)
