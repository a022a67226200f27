"""A run's report: one HTML file that opens offline."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from gmac_dist.config import Settings
from gmac_dist.runs.figures import diagnostics_figure, score_figure, time_figure
from gmac_dist.runs.logs import EPISODES_FILE, METRICS_FILE


def render_report(folder: Path, settings: Settings, summary: dict[str, Any]) -> str:
    metrics = pd.read_csv(folder / METRICS_FILE)
    episodes = pd.read_csv(folder / EPISODES_FILE, usecols=["steps", "seconds", "score"])
    timed = summary["updates"] > 0
    pages = Environment(
        loader=PackageLoader("gmac_dist.runs", "."), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("report.html.jinja").render(
        settings=settings.model_dump(),
        summary=summary,
        scores=score_figure(episodes, metrics) if len(episodes) else None,
        diagnostics=diagnostics_figure(metrics) if len(metrics) else None,
        time=time_figure(summary["time_breakdown"]) if timed else None,
    )
