"""The figures of `gmac scale`."""

from collections.abc import Sequence
from itertools import cycle
from math import isfinite

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.scaling import PER_WORKER, TOTAL, Point, ScalingResults
from gmac_dist.analysis.experiments.scaling_forecast import forecast
from gmac_dist.run.plotting import COLOURS, time_figure


def scaling_figures(scaling: ScalingResults) -> dict[str, Figure]:
    if not scaling.series():
        return {}
    figures = {"throughput": _throughput(scaling), "time-breakdown": _breakdown(scaling)}
    if any(point.score_runs for point in scaling.points):
        figures["time-to-score"] = _time_to_score(scaling)
    return figures


def _throughput(scaling: ScalingResults) -> Figure:
    figure, panels = _panels(scaling)
    ceilings, colours = scaling.ceilings, _colours(scaling)
    for axes in panels.values():
        axes.plot(*zip(*ceilings.items(), strict=True), "ks--", ms=4, label="environment ceiling")
    for (arm, mode), points in scaling.series().items():
        counts, name = [p.workers for p in points], f"{arm}: " * bool(points[0].arm)
        axes, colour = panels[mode], colours[arm]
        medians, lows, highs = zip(*(point.rate for point in points), strict=True)
        axes.plot(counts, medians, "o-", color=colour, label=f"{name}training")
        axes.plot([counts, counts], [lows, highs], "_-", color=colour, markersize=9)
        sampling = [point.sampling_rate for point in points]
        axes.plot(counts, sampling, ".:", color=colour, label=f"{name}sampling alone")
        predicted = {p.workers: here.rate for p in points if (here := forecast(scaling, p).here)}
        if predicted:
            where, text = zip(*predicted.items(), strict=True), f"{name}held-out prediction"
            axes.plot(*where, "D", color=colour, fillstyle="none", markersize=8, label=text)
    panels[TOTAL].yaxis.set_major_formatter(EngFormatter(sep=""))
    return _finish(figure, panels, "agent steps per second")


def _time_to_score(scaling: ScalingResults) -> Figure:
    figure, panels = _panels(scaling)
    colours = _colours(scaling)
    for (arm, mode), points in scaling.series().items():
        if raced := [point for point in points if point.score_runs]:
            _draw_times(panels[mode], raced, colours[arm], f"{arm}: " * bool(points[0].arm))
    return _finish(figure, panels, "seconds to the score")


def _draw_times(axes: Axes, points: Sequence[Point], colour: str, name: str) -> None:
    times = [point.to_target("seconds") for point in points]
    counts = [point.workers for point in points]
    if any(isfinite(time.median) for time in times):
        axes.plot(counts, [time.median for time in times], "o-", c=colour, label=f"{name}median")
    axes.plot([counts] * 2, [[t.low for t in times], [t.high for t in times]], "-", color=colour)
    for reached, marker, text in ((True, "_", "one run"), (False, "^", "cut off short of it")):
        ends = [
            (point.workers, run.summary["seconds"])
            for point in points
            for run in point.score_runs
            if run.summary and run.reached_target == reached
        ]
        if ends:
            axes.plot(*zip(*ends, strict=True), marker, color=colour, ms=9, label=f"{name}{text}")


def _colours(scaling: ScalingResults) -> dict[str, str]:
    return dict(zip(scaling.arms(), cycle(COLOURS), strict=False))


def _panels(scaling: ScalingResults) -> tuple[Figure, dict[str, Axes]]:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = dict(zip((TOTAL, PER_WORKER), figure.subplots(1, 2, sharey=True), strict=True))
    counts = list(scaling.ceilings)
    for mode, axes in panels.items():
        if over := [point.workers for point in scaling.points if point.flag and point.fits]:
            start = max((count for count in counts if count < min(over)), default=min(over))
            axes.axvspan(
                start, max(over), color="#e69f00", alpha=0.12, linewidth=0, label="above the cores"
            )
        axes.set(title=mode.capitalize(), xlabel="workers", xticks=counts)
        axes.grid()
    return figure, panels


def _finish(figure: Figure, panels: dict[str, Axes], ylabel: str) -> Figure:
    panels[TOTAL].set(ylabel=ylabel, ylim=(0, 1.05 * panels[TOTAL].get_ylim()[1]))
    entries = {
        text: handle
        for axes in panels.values()
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=3)
    return figure


def _breakdown(scaling: ScalingResults) -> Figure:
    points = [point for point in scaling.points if point.mode == TOTAL and point.timed]
    times = {label(p.arm | {"workers": p.workers}): p.typical.breakdown for p in points}
    return time_figure(
        {
            f"{name}: {role}": breakdown[role]
            for role in ("learner", "workers")
            for name, breakdown in times.items()
        }
    )
