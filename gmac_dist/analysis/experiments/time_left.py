"""How long the rest of a study will take, at the pace of the runs seen so far."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import NamedTuple

from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.run.logs import METRICS_FILE

_LEAST_ROWS = 3
_REPEAT_AFTER = 3600.0  # Seconds.


class _Pace(NamedTuple):
    steps: float
    seconds: float
    seconds_per_step: float


class TimeLeft:
    def __init__(self) -> None:
        self._paces: dict[str, _Pace] = {}
        self._due_at = 0.0

    def announcement(self, running: Sequence[Trial], waiting: Sequence[Trial]) -> str | None:
        """An estimate, once every running trial has shown its pace, and then once an hour."""
        if monotonic() < self._due_at or not running:
            return None
        self._paces |= {trial.folder: pace for trial in running if (pace := _pace_of(trial))}
        if any(trial.folder not in self._paces for trial in running):
            return None
        self._due_at, trials = monotonic() + _REPEAT_AFTER, [*running, *waiting]
        paces = self._paces.values()
        usual = fmean(pace.seconds_per_step for pace in paces)
        startup = min(pace.seconds - pace.steps * pace.seconds_per_step for pace in paces)
        unstarted = _Pace(0, 0, usual)
        total = sum(_seconds_left(t, self._paces.get(t.folder, unstarted)) for t in trials)
        total += max(0, startup) * len(waiting)
        bound = "at most" if any(t.values["target_score"] is not None for t in trials) else "about"
        return (
            f"At {1 / usual:,.0f} steps/s a run and {len(running)} at a time, training has {bound} "
            f"{in_words(total / len(running))} to go."
        )


def _seconds_left(trial: Trial, pace: _Pace) -> float:
    by_steps = (trial.values["steps"] - pace.steps) * pace.seconds_per_step
    return max(0, min(by_steps, (trial.values["seconds"] or float("inf")) - pace.seconds))


def _pace_of(trial: Trial) -> _Pace | None:
    file = Path(trial.folder, METRICS_FILE)
    whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
    rows = [row for row in csv.DictReader(whole_lines) if row["steps_per_second"]]
    if len(rows) < _LEAST_ROWS:
        return None
    rate = fmean(float(row["steps_per_second"]) for row in rows[1:][-100:])
    return _Pace(float(rows[-1]["steps"]), float(rows[-1]["seconds"]), 1 / rate)


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
