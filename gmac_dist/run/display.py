"""Progress on the screen: a bar on a terminal, plain lines anywhere else."""

import sys
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from gmac_dist.config import RunSettings
from gmac_dist.engine.tally import TARGET_WINDOW, Tally

_SECONDS_PER_LINE = 10


class Display:
    def __init__(self, settings: RunSettings, quiet: bool) -> None:
        self._settings = settings
        self._console = Console(
            markup=False, highlight=False, emoji=False, quiet=quiet, force_jupyter=False
        )
        self._animated = sys.stdout.isatty()  # A notebook's bar would need its widgets.
        columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            *columns, console=self._console, auto_refresh=False, disable=not self._animated
        )
        self._task = self._bar.add_task("starting", total=1)
        self._line_due = 0.0

    def __enter__(self) -> Self:
        if self._animated:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._animated:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def show(self, tally: Tally, seconds: float, eval_score: float | None = None) -> None:
        settings, rate = self._settings, tally.steps_per_second
        scores = f"score {_score(tally.score(TARGET_WINDOW))}"
        scores += f"  eval {_score(eval_score)}" * settings.evaluates
        scores += "".join(f"  {key} {mean:,.3g}" for key, mean in tally.info(TARGET_WINDOW).items())
        left = [(settings.steps - tally.steps) / rate] if rate else []
        left += [settings.seconds - seconds] if settings.seconds else []
        line = (
            f"{tally.steps:,} steps  {scores}  "
            f"{f'{rate:,.0f}' if rate else '-'} steps/s  {_clock(seconds)}  "
            f"{_clock(min(left)) if left else '-'} left"
        )
        if self._animated:
            done = max(tally.steps / settings.steps, seconds / (settings.seconds or float("inf")))
            self._bar.update(self._task, completed=min(done, 1), description=line, refresh=True)
        elif seconds >= self._line_due:
            self._line_due = seconds + _SECONDS_PER_LINE
            self.say(line)


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:,.1f}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(max(seconds, 0), 1e10))))
