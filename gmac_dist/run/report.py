"""A run's own report."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gmac_dist.config import RunSettings
from gmac_dist.engine.messages import EVAL_COLUMN
from gmac_dist.engine.tally import SCORE_WINDOW, TARGET_WINDOW
from gmac_dist.run import logs
from gmac_dist.run.bottleneck import find_bottleneck
from gmac_dist.run.logs import EPISODES_FILE, EVALUATIONS_FILE, METRICS_FILE, Logs
from gmac_dist.run.pages import render_page
from gmac_dist.run.plotting import COLOURS, dress, house_style, time_figure

_MOST_POINTS = 600
_INK = COLOURS[0]
_DIAGNOSTICS = {
    "steps_per_second": "steps per second",
    "entropy": "policy entropy",
    "kl": "KL from the acting policy",
    "critic_loss": "critic loss",
    "policy_loss": "policy loss",
    "value_loss": "value loss",
    "stage": "stage: imitation, policy gradient, value",
    "explained_variance": "explained variance",
    "staleness": "staleness (updates)",
    "coverage_50": "returns in the critic's central 50%",
    "coverage_90": "returns in the critic's central 90%",
    "crps": "CRPS of the critic's forecasts",
}
_UNPLOTTED = ("clip_fraction", "grad_norm", EVAL_COLUMN)
_IDEALS = {"coverage_50": 0.5, "coverage_90": 0.9}


def render_report(folder: Path, settings: RunSettings, summary: dict[str, Any]) -> str:
    tables = map(Logs(folder).table, (METRICS_FILE, EPISODES_FILE, EVALUATIONS_FILE))
    metrics, episodes, evaluations = tables
    scored = len(episodes) or len(evaluations)
    bottleneck = find_bottleneck(summary["time_breakdown"])
    with house_style():
        return render_page(
            "gmac_dist.run",
            "run.html.jinja",
            title=settings.title,
            method=settings.method,
            settings=settings.model_dump(),
            summary=summary,
            scores=score_figure(episodes, metrics, evaluations) if scored else None,
            diagnostics=diagnostics_figure(metrics) if len(metrics) else None,
            time=time_figure(summary["time_breakdown"]) if bottleneck else None,
            bottleneck=bottleneck,
        )


def score_figure(
    episodes: pd.DataFrame, metrics: pd.DataFrame, evaluations: pd.DataFrame
) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    window = TARGET_WINDOW if len(episodes) < 10 * SCORE_WINDOW else SCORE_WINDOW
    shown = _thinned(episodes.assign(mean=episodes["score"].rolling(window, min_periods=1).mean()))
    restarts = metrics[metrics["restarted_slots"] > 0].iloc[1:]
    panels = figure.subplots(1, 2, sharey=True)
    labels = {"steps": "agent steps", "seconds": "seconds"}
    for axes, (x, label) in zip(panels, labels.items(), strict=True):
        axes.plot(shown[x], shown["score"], ".", color=_INK, alpha=0.25, ms=3, label="episodes")
        axes.plot(shown[x], shown["mean"], color=_INK, label=f"mean of {window}")
        if len(evaluations):
            held_out = _thinned(evaluations)
            axes.plot(held_out[x], held_out["mean"], ".-", color=COLOURS[1], label="evaluation")
        if len(restarts):
            style = {"colors": "grey", "linestyles": ":", "transform": axes.get_xaxis_transform()}
            axes.vlines(restarts[x], 0, 1, label="episodes restarted", **style)
        dress(axes, label)
    panels[0].set_ylabel("score")
    panels[0].legend()
    return figure


def diagnostics_figure(metrics: pd.DataFrame) -> Figure:
    shown, measured = _thinned(metrics), metrics.dropna(axis=1, how="all")
    own = [
        name
        for name in measured.columns
        if name not in {*_DIAGNOSTICS, *_UNPLOTTED, *logs.columns(())}
    ]
    columns = [name for name in _DIAGNOSTICS if name in measured] + own
    if "critic_loss" in columns and "policy_loss" in columns:
        columns.remove("policy_loss")  # An actor-critic's says little.
    rows = math.ceil(len(columns) / 3)
    figure = Figure(figsize=(10, 2.3 * rows), layout="constrained")
    for number, column in enumerate(columns, 1):
        axes = figure.add_subplot(rows, 3, number)
        axes.plot(shown["steps"], shown[column], color=_INK, marker="." * (len(shown) < 30), lw=1)
        axes.set_title(_DIAGNOSTICS.get(column, column))
        if column in ("steps_per_second", "staleness", "kl", "crps"):
            axes.set_ylim(bottom=0)
        if column in _IDEALS:
            axes.axhline(_IDEALS[column], color="grey", linestyle=":")
            axes.set_ylim(0, 1.02)
        dress(axes, "agent steps")
    return figure


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, the last among them."""
    return rows.iloc[:: -(len(rows) // _MOST_POINTS + 1)].iloc[::-1]
