"""Decides which worker runs which environments. It calls nothing of Ray."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from gmac_dist.engine.pool import split_envs

_WORTHWHILE_GAIN = 1.2
_FIRST_REVIEW = 3.0  # Seconds.
_LONGEST_REVIEW = 600.0
_LEAST_TIMINGS = 3


@dataclass
class Assignment:
    """The environments that a worker runs. If it is replaced, the new worker inherits them."""

    threads: int
    env_ids: range = range(0)
    generation: int = 0
    speed: float | None = None  # Environments per second that a rollout takes.
    timings: deque[float] = field(default_factory=lambda: deque(maxlen=31))


class LoadBalancer:
    """Moving environments restarts their episodes, so it needs a clear gain, and gets rarer."""

    def __init__(self, num_envs: int, generation: int, balance: bool) -> None:
        self.generation = generation
        self._num_envs, self._balance = num_envs, balance
        self._assignments: list[Assignment] = []
        self._uneven = False
        self._interval = self._review_at = _FIRST_REVIEW

    def review(self, assignments: Sequence[Assignment], now: float) -> bool:
        """Redistributes the environments if the workers have changed or their speeds differ.

        Returns whether the speeds were the reason.
        """
        if list(map(id, assignments)) != list(map(id, self._assignments)):
            for assignment in (*assignments, *self._assignments):
                if not assignment.env_ids:  # A worker without environments gets another try.
                    assignment.speed = None
            for assignment in self._assignments:
                if all(assignment is not other for other in assignments):
                    assignment.env_ids = range(0)
            self._assignments, self._interval = list(assignments), _FIRST_REVIEW
            self._hand_out(self._best_split(), now)
            return False
        active = [assignment for assignment in assignments if assignment.env_ids]
        timed = all(len(assignment.timings) >= _LEAST_TIMINGS for assignment in active)
        if not (self._balance and active and timed and now >= self._review_at):
            return False
        for assignment in active:
            assignment.speed = len(assignment.env_ids) / median(assignment.timings)
        split, self._review_at = self._best_split(), now + self._interval
        current = [assignment.env_ids for assignment in assignments]
        gain = self._duration(current) / self._duration(split)
        # One uneven measurement may be chance, so it takes two in a row.
        confirmed, self._uneven = self._uneven, gain >= _WORTHWHILE_GAIN
        if not (confirmed and self._uneven):
            return False
        self._interval = min(2 * self._interval, _LONGEST_REVIEW)
        self._hand_out(split, now)
        return True

    def restart(self, assignment: Assignment) -> None:
        """Gives the environments new random keys, for a replacement worker."""
        assignment.generation = self.generation
        self.generation += 1

    def _speeds(self) -> list[float]:
        known = [each.speed / each.threads for each in self._assignments if each.speed]
        return [each.speed or each.threads * fmean(known or [1]) for each in self._assignments]

    def _best_split(self) -> list[range]:
        return split_envs(self._num_envs, self._speeds()) if self._assignments else []

    def _duration(self, split: Sequence[range]) -> float:
        return max(
            len(env_ids) / speed for env_ids, speed in zip(split, self._speeds(), strict=True)
        )

    def _hand_out(self, split: Sequence[range], now: float) -> None:
        for assignment, env_ids in zip(self._assignments, split, strict=True):
            if env_ids != assignment.env_ids:
                assignment.env_ids, assignment.generation = env_ids, self.generation
                assignment.timings.clear()
        self.generation += 1
        self._review_at, self._uneven = now + self._interval, False
