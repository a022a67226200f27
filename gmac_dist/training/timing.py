"""Where the time goes."""

from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, phase: str) -> None:
        """Charge the time since the previous lap to `phase`."""
        now = perf_counter()
        self._seconds[phase] = self._seconds.get(phase, 0.0) + now - self._last
        self._last = now

    def take(self) -> dict[str, float]:
        """The seconds charged to each phase since the last call."""
        seconds, self._seconds = self._seconds, {}
        return seconds


def add_seconds(totals: dict[str, float], seconds: dict[str, float]) -> None:
    for phase, amount in seconds.items():
        totals[phase] = totals.get(phase, 0.0) + amount
