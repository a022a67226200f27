"""The report of `gmac scale`."""

from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gmac_dist.experiments.arms import label
from gmac_dist.experiments.output import summary_columns, write_results
from gmac_dist.experiments.scaling import PER_WORKER, TOTAL, Point, Scaling
from gmac_dist.runs.pages import as_text, write_page
from gmac_dist.runs.plotting import COLOURS, house_style, time_figure


def write_scaling(scaling: Scaling, folder: Path) -> str:
    """Write report.html, results.csv and figures/. Returns the gist, for the screen."""
    write_results(folder, [_csv_row(scaling, point) for point in scaling.points])
    tables = {
        mode: [_table_row(scaling, p) for p in scaling.points if p.mode == mode and p.summary]
        for mode in (TOTAL, PER_WORKER)
    }
    troubles = ((p, p.error.splitlines()[0] if p.error else p.flag) for p in scaling.points)
    cautions = list(dict.fromkeys(f"--workers {p.workers}: {text}" for p, text in troubles if text))
    conclusions = list(scaling.conclusions())
    with house_style():
        figures = (
            {"throughput": _throughput(scaling), "time-breakdown": _breakdown(scaling)}
            if scaling.series()
            else {}
        )
        write_page(
            folder,
            "gmac_dist.experiments",
            "scaling.html.jinja",
            figures,
            title=f"Scaling workers on {scaling.env}",
            tables=tables,
            cautions=cautions,
            conclusions=conclusions,
            first=scaling.points[0].values,
        )
    listed = [f"\nWith a {mode}:\n{as_text(rows)}" for mode, rows in tables.items() if rows]
    return "\n".join([*listed, "", *cautions, *conclusions, f"Report: {folder / 'report.html'}"])


def _csv_row(scaling: Scaling, point: Point) -> dict[str, Any]:
    row = {"env": scaling.env, **point.arm, "mode": point.mode}
    row |= {name: point.values[name] for name in ("workers", "cpus_per_worker", "envs")}
    status = "finished" if point.summary else "failed" if point.error else "does not fit"
    row |= {"status": status, "above_cores": bool(point.flag), "error": point.error}
    return row | (
        scaling.figures_of(point) | summary_columns(point.summary) if point.summary else {}
    )


def _table_row(scaling: Scaling, point: Point) -> dict[str, str]:
    figures, sent = scaling.figures_of(point), point.summary["bytes_per_step"]
    frames = figures["frames_per_second"]
    return {
        **({"arm": label(point.arm)} if point.arm else {}),
        "workers": f"{point.workers}{' (above the cores)' * bool(point.flag)}",
        "copies": str(point.values["envs"]),
        "steps/s": f"{point.rate:,.0f}",
        **({"frames/s": f"{frames:,.0f}"} if frames else {}),
        "speed-up": f"{figures['speed_up']:.2f}",
        "efficiency": f"{figures['efficiency']:.0%}",
        "sampling": f"{point.sampling_rate:,.0f} ({figures['sampling_speed_up']:.2f}x)",
        "ceiling": f"{figures['ceiling']:,.0f} ({figures['ceiling_speed_up']:.2f}x)",
        "bytes/step up": f"{sent['payload']:,.0f}",
        "down": f"{sent['weights']:,.0f}",
        "bottleneck": figures["bottleneck"],
    }


def _throughput(scaling: Scaling) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = dict(zip((TOTAL, PER_WORKER), figure.subplots(1, 2, sharey=True), strict=True))
    colours = dict(
        zip(dict.fromkeys(arm for arm, _ in scaling.series()), cycle(COLOURS), strict=False)
    )
    for mode, axes in panels.items():
        _draw_ceiling(axes, scaling)
        axes.set(title=mode.capitalize(), xlabel="workers")
    for (arm, mode), points in scaling.series().items():
        counts, name = [p.workers for p in points], f"{arm}: " * bool(points[0].arm)
        plot, colour = panels[mode].plot, colours[arm]
        plot(counts, [p.rate for p in points], "o-", color=colour, label=f"{name}training")
        plot(
            counts,
            [p.sampling_rate for p in points],
            ".:",
            color=colour,
            label=f"{name}sampling alone",
        )
    panels[TOTAL].set(ylabel="agent steps per second", ylim=(0, None))
    panels[TOTAL].yaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(*panels[TOTAL].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _draw_ceiling(axes: Axes, scaling: Scaling) -> None:
    counts = list(scaling.ceilings)
    axes.plot(
        counts, list(scaling.ceilings.values()), "ks--", markersize=4, label="environment ceiling"
    )
    if over := [point.workers for point in scaling.points if point.flag and point.fits]:
        start = max((count for count in counts if count < min(over)), default=min(over))
        axes.axvspan(
            start, max(over), color="#e69f00", alpha=0.12, linewidth=0, label="above the cores"
        )
    axes.set_xticks(counts)
    axes.grid()


def _breakdown(scaling: Scaling) -> Figure:
    points = [point for point in scaling.points if point.mode == TOTAL and point.summary]
    return time_figure(
        {
            f"{label(p.arm | {'workers': p.workers})}: {role}": p.summary["time_breakdown"][role]
            for role in ("learner", "workers")
            for p in points
        }
    )
