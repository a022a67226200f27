"""The figures of a comparison."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle, product, zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gmac_dist.analysis.experiments.estimates import mean_band
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.analysis.experiments.results import Result
from gmac_dist.engine.metering import add_up
from gmac_dist.run.plotting import COLOURS, dress, time_figure

_POINTS = 100
_LEGEND_WIDTH, _LABEL_WIDTH = 120, 48  # Characters.
_LABELS = {"steps": "agent steps", "seconds": "seconds from the command"}


def comparison_figures(grid: Grid) -> dict[str, Figure]:
    if not (envs := list(dict.fromkeys(run.env for run in (*grid.finished, *grid.unfinished)))):
        return {}
    if len(envs) <= 4:
        figures = {"scores": _scores(grid, list(product(envs, _LABELS)), columns=2)}
    else:
        figures = {f"scores-{x}": _scores(grid, [(env, x) for env in envs], 4) for x in _LABELS}
    if not grid.finished:
        return figures
    return figures | {
        "time-to-score": _time_to_score(grid),
        "speed-and-staleness": _speed_and_staleness(grid),
        "time-breakdown": _time_breakdown(grid),
    }


def _scores(grid: Grid, panels: Sequence[tuple[str, str]], columns: int) -> Figure:
    # Placed by hand, as automatic layout would double the time that 57 games take.
    rows = math.ceil(len(panels) / columns)
    legend = 0.25 * math.ceil(len(grid.arms) / _legend_columns(grid))
    row_height = 3.3 if columns == 2 else 2.0
    height = rows * row_height + legend
    figure = Figure(figsize=(10, height))
    margins = {
        "left": 0.08,
        "right": 0.98,
        "top": 1 - (legend + 0.35) / height,
        "bottom": 0.55 / height,
    }
    cells = figure.add_gridspec(
        rows,
        columns,
        wspace=0.3 - 0.1 * (columns == 2),
        hspace=0.95 / (row_height - 0.95),
        **margins,
    )
    for place, (env, x) in enumerate(panels):
        axes = figure.add_subplot(cells[place])
        for arm, runs in grid.cells.get(env, {}).items():
            _band(axes, runs, x, _style(grid, arm))
        for run in (run for run in grid.unfinished if run.env == env):
            points = run.curve.iloc[:: -(len(run.curve) // _POINTS + 1)]
            style = _style(grid, run.label)
            axes.plot(points[x], points["score"], marker="o", markevery=[0], ms=4, lw=0.8, **style)
        axes.set(title=env, ylabel=grid.measure * (place % columns == 0))
        axes.locator_params(nbins=6 if columns == 2 else 3)
        dress(axes, _LABELS[x])
    _legend(figure, grid, "upper center")
    return figure


def _band(axes: Axes, runs: Sequence[Result], x: str, style: dict[str, Any]) -> None:
    """Begins when every seed has a score. A seed that stops early keeps its last one."""
    if not all(len(run.curve) for run in runs):
        return
    begin, end = max(run.curve[x].iloc[0] for run in runs), max(run.summary[x] for run in runs)
    points = np.linspace(begin, end, _POINTS)
    latest = (run.curve[x].searchsorted(points, side="right") - 1 for run in runs)
    curves = [run.curve["score"].to_numpy()[rows] for run, rows in zip(runs, latest, strict=True)]
    mean, low, high = mean_band(np.array(curves))
    axes.fill_between(points, low, high, color=style["color"], alpha=0.18, linewidth=0)
    axes.add_line(Line2D(points, mean, **style))


def _time_to_score(grid: Grid) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, x in zip(figure.subplots(1, 2, sharey=True), _LABELS, strict=True):
        end = max(run.summary[x] for run in grid.finished)
        for arm, runs in grid.by_arm.items():
            times = np.sort([run.first_at(grid.reach[run.env], x) for run in runs])
            times = times[np.isfinite(times)]
            shares = 100 * np.arange(len(times) + 1) / len(runs)
            axes.step([0, *times, end], [*shares, shares[-1]], where="post", **_style(grid, arm))
        axes.set_ylim(-3, 103)
        dress(axes, _LABELS[x])
    figure.axes[0].set_ylabel("% of runs at the score")
    _legend(figure, grid, "outside upper center")
    return figure


def _speed_and_staleness(grid: Grid) -> Figure:
    by_arm = grid.by_arm
    figure = Figure(figsize=(10, max(2.8, 1 + 0.35 * len(by_arm))), layout="constrained")
    speed, staleness = figure.subplots(1, 2)
    for place, (arm, runs) in enumerate(by_arm.items()):
        colour = _style(grid, arm)["color"]
        rates = [r.summary["steps_per_second"] for r in runs]
        speed.barh(_wrapped(arm), np.median(rates), color=colour, alpha=0.8)
        speed.plot(rates, [place] * len(rates), "k.", markersize=4)
        by_age = zip_longest(*(run.summary["staleness_counts"] for run in runs), fillvalue=0)
        counts, width = np.array([sum(chunks) for chunks in by_age]), 0.8 / len(by_arm)
        ages = np.arange(len(counts)) + (place + 0.5) * width - 0.4
        staleness.bar(ages, 100 * counts / max(1, int(counts.sum())), width, color=colour)
    speed.invert_yaxis()
    dress(speed, "agent steps per second")
    staleness.set(xlabel="staleness (updates)", ylabel="% of chunks")
    staleness.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _time_breakdown(grid: Grid) -> Figure:
    bars: dict[str, dict[str, float]] = {}
    for role in ("learner", "workers"):
        for arm, runs in grid.by_arm.items():
            for run in runs:
                add_up(
                    bars.setdefault(_wrapped(f"{arm}: {role}"), {}),
                    run.summary["time_breakdown"][role],
                )
    return time_figure(bars)


def _style(grid: Grid, arm: str) -> dict[str, Any]:
    """Dashes differ too, for print in black and white."""
    styles = zip(cycle(COLOURS), cycle(("-", "--", "-.", ":")), grid.arms, strict=False)
    return next({"color": c, "linestyle": dashes} for c, dashes, name in styles if name == arm)


def _legend(figure: Figure, grid: Grid, place: Any) -> None:
    if len(grid.arms) == 1:
        return
    drawn = {run.label for run in (*grid.finished, *grid.unfinished)}
    arms = [arm for arm in grid.arms if arm in drawn]
    handles = [Line2D([], [], **_style(grid, arm)) for arm in arms]
    figure.legend(handles, arms, loc=place, ncols=_legend_columns(grid))


def _wrapped(label: str) -> str:
    return "\n".join(textwrap.wrap(label, _LABEL_WIDTH))


def _legend_columns(grid: Grid) -> int:
    return max(1, _LEGEND_WIDTH // (max(map(len, grid.arms)) + 8))
