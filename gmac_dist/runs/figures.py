"""The figures of a run's report, as inline SVG."""

import io
from collections.abc import Mapping

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gmac_dist.training.tally import SCORE_WINDOW, TARGET_WINDOW

_MOST_POINTS = 600
_INK = "#1f5fa8"
_PHASES = {
    "emulation": "#2a9d8f",
    "inference": "#e9c46a",
    "learning": _INK,
    "transfer": "#e76f51",
    "waiting": "#d0d4da",
}
_DIAGNOSTICS = {
    "steps_per_second": "steps per second",
    "entropy": "policy entropy",
    "kl": "KL from the acting policy",
    "critic_loss": "critic loss",
    "explained_variance": "explained variance",
    "staleness": "staleness (updates)",
}


def score_figure(episodes: pd.DataFrame, metrics: pd.DataFrame) -> str:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    window = TARGET_WINDOW if len(episodes) < 10 * SCORE_WINDOW else SCORE_WINDOW
    shown = _thinned(episodes.assign(mean=episodes["score"].rolling(window, min_periods=1).mean()))
    restarts = metrics[metrics["restarted_slots"] > 0].iloc[1:]
    panels = figure.subplots(1, 2, sharey=True)
    for axes, x, label in zip(
        panels, ("steps", "seconds"), ("agent steps", "seconds"), strict=True
    ):
        axes.plot(shown[x], shown["score"], ".", color=_INK, alpha=0.25, ms=3, label="episodes")
        axes.plot(shown[x], shown["mean"], color=_INK, label=f"mean of {window}")
        if len(restarts):
            style = {"colors": "grey", "linestyles": ":", "transform": axes.get_xaxis_transform()}
            axes.vlines(restarts[x], 0, 1, label="episodes restarted", **style)
        _dress(axes, label)
    panels[0].set_ylabel("score")
    panels[0].legend(frameon=False)
    return _svg(figure)


def diagnostics_figure(metrics: pd.DataFrame) -> str:
    figure, shown = Figure(figsize=(10, 4.6), layout="constrained"), _thinned(metrics)
    for axes, column in zip(figure.subplots(2, 3).flat, _DIAGNOSTICS, strict=True):
        axes.plot(shown["steps"], shown[column], color=_INK, marker="." * (len(shown) < 30), lw=1)
        axes.set_title(_DIAGNOSTICS[column], loc="left", fontsize="medium")
        if column in ("steps_per_second", "staleness", "kl"):
            axes.set_ylim(bottom=0)
        _dress(axes, "agent steps")
    return _svg(figure)


def time_figure(breakdown: Mapping[str, Mapping[str, float]]) -> str:
    """`breakdown` holds seconds by role and phase."""
    figure = Figure(figsize=(10, 1.6), layout="constrained")
    axes = figure.subplots()
    seconds = pd.DataFrame(breakdown).reindex(list(_PHASES)).fillna(0)
    shares = 100 * seconds / seconds.sum().clip(lower=1e-9)
    starts = shares.cumsum() - shares
    for phase, colour in _PHASES.items():
        row = shares.T[phase]
        bars = axes.barh(list(breakdown), row, left=starts.T[phase], color=colour, label=phase)
        labels = [f"{share:.0f}%" if share >= 4 else "" for share in row]
        axes.bar_label(bars, labels, label_type="center", color="w" if colour == _INK else "k")
    axes.set(xlim=(0, 100), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    figure.legend(loc="outside lower center", ncols=len(_PHASES), frameon=False)
    return _svg(figure)


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, the last among them."""
    return rows.iloc[:: -(len(rows) // _MOST_POINTS + 1)].iloc[::-1]


def _dress(axes: Axes, xlabel: str) -> None:
    axes.set_xlabel(xlabel)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
