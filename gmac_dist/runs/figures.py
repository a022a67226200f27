"""The curves of a run's report."""

import math

import pandas as pd
from matplotlib.figure import Figure

from gmac_dist.runs.plotting import COLOURS, dress
from gmac_dist.training.tally import SCORE_WINDOW, TARGET_WINDOW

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
_IDEALS = {"coverage_50": 0.5, "coverage_90": 0.9}


def score_figure(episodes: pd.DataFrame, metrics: pd.DataFrame) -> Figure:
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
        dress(axes, label)
    panels[0].set_ylabel("score")
    panels[0].legend()
    return figure


def diagnostics_figure(metrics: pd.DataFrame) -> Figure:
    shown, measured = _thinned(metrics), metrics.dropna(axis=1, how="all")
    columns = [name for name in _DIAGNOSTICS if name in measured]
    if "critic_loss" in columns and "policy_loss" in columns:
        columns.remove("policy_loss")  # An actor-critic's says little.
    rows = math.ceil(len(columns) / 3)
    figure = Figure(figsize=(10, 2.3 * rows), layout="constrained")
    for number, column in enumerate(columns, 1):
        axes = figure.add_subplot(rows, 3, number)
        axes.plot(shown["steps"], shown[column], color=_INK, marker="." * (len(shown) < 30), lw=1)
        axes.set_title(_DIAGNOSTICS[column])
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
