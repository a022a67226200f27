"""Which worker plays which slots. Pure bookkeeping."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from gmac_dist.training.pool import split_slots

_WORTHWHILE_GAIN = 1.2
_FIRST_REVIEW = 3.0  # Seconds.
_LONGEST_REVIEW = 600.0
_CHUNKS_TO_JUDGE = 3


@dataclass
class Post:
    """A worker's duty, which its replacement inherits."""

    threads: int
    slots: range = range(0)
    generation: int = 0
    speed: float | None = None  # Slots per second of a rollout.
    timings: deque[float] = field(default_factory=lambda: deque(maxlen=31))


class Roster:
    """Moving slots restarts their episodes, so it is done only for a clear gain, and ever less."""

    def __init__(self, slots: int, generation: int, balance: bool) -> None:
        self.generation = generation
        self._slots, self._balance = slots, balance
        self._crew: list[Post] = []
        self._uneven = False
        self._interval = self._review_at = _FIRST_REVIEW

    def review(self, crew: Sequence[Post], now: float) -> bool:
        """Spread the slots over `crew` if it has changed, or if its speeds call for it.

        Returns whether it was the speeds.
        """
        if list(map(id, crew)) != list(map(id, self._crew)):
            for post in (*crew, *self._crew):
                post.speed = post.speed if post.slots else None  # Give a benched worker a new try.
            for post in self._crew:
                if all(post is not other for other in crew):
                    post.slots = range(0)
            self._crew, self._interval = list(crew), _FIRST_REVIEW
            self._hand_out(self._best_split(), now)
            return False
        active = [post for post in crew if post.slots]
        judged = all(len(post.timings) >= _CHUNKS_TO_JUDGE for post in active)
        if not (self._balance and active and judged and now >= self._review_at):
            return False
        for post in active:
            post.speed = len(post.slots) / median(post.timings)
        split, self._review_at = self._best_split(), now + self._interval
        gain = self._duration([post.slots for post in crew]) / self._duration(split)
        # Once may be chance.
        confirmed, self._uneven = self._uneven, gain >= _WORTHWHILE_GAIN
        if not (confirmed and self._uneven):
            return False
        self._interval = min(2 * self._interval, _LONGEST_REVIEW)
        self._hand_out(split, now)
        return True

    def restart(self, post: Post) -> None:
        """Give the post's slots new keys, for a new worker."""
        post.generation = self.generation
        self.generation += 1

    def _speeds(self) -> list[float]:
        known = [post.speed / post.threads for post in self._crew if post.speed]
        return [post.speed or post.threads * fmean(known or [1]) for post in self._crew]

    def _best_split(self) -> list[range]:
        return split_slots(self._slots, self._speeds()) if self._crew else []

    def _duration(self, split: Sequence[range]) -> float:
        return max(len(slots) / speed for slots, speed in zip(split, self._speeds(), strict=True))

    def _hand_out(self, split: Sequence[range], now: float) -> None:
        for post, slots in zip(self._crew, split, strict=True):
            if slots != post.slots:
                post.slots, post.generation = slots, self.generation
                post.timings.clear()
        self.generation += 1
        self._review_at, self._uneven = now + self._interval, False
