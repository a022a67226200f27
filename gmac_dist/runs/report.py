"""A run's own report."""

from pathlib import Path
from typing import Any

import pandas as pd

from gmac_dist.config import AnySettings
from gmac_dist.runs.bottleneck import find_bottleneck
from gmac_dist.runs.figures import diagnostics_figure, score_figure
from gmac_dist.runs.logs import EPISODES_FILE, METRICS_FILE
from gmac_dist.runs.pages import render_page
from gmac_dist.runs.plotting import house_style, time_figure


def render_report(folder: Path, settings: AnySettings, summary: dict[str, Any]) -> str:
    metrics = pd.read_csv(folder / METRICS_FILE)
    episodes = pd.read_csv(folder / EPISODES_FILE, usecols=["steps", "seconds", "score"])
    bottleneck = find_bottleneck(summary["time_breakdown"])
    with house_style():
        return render_page(
            "gmac_dist.runs",
            "run.html.jinja",
            title=settings.title,
            method=settings.method,
            settings=settings.model_dump(),
            summary=summary,
            scores=score_figure(episodes, metrics) if len(episodes) else None,
            diagnostics=diagnostics_figure(metrics) if len(metrics) else None,
            time=time_figure(summary["time_breakdown"]) if bottleneck else None,
            bottleneck=bottleneck,
        )
