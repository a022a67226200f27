"""The report of `gmac scale`: its page, its printed tables and its CSV files."""

from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.cost_model import Prediction
from gmac_dist.analysis.experiments.scaling import (
    PER_WORKER,
    TOTAL,
    Point,
    ScalingResults,
    Spread,
    distinct,
)
from gmac_dist.analysis.experiments.scaling_advice import cautions, conclusions, recommend
from gmac_dist.analysis.experiments.scaling_figures import scaling_figures
from gmac_dist.analysis.experiments.scaling_forecast import ASSUMED_BANDWIDTH, Forecast, forecast
from gmac_dist.analysis.experiments.tables import summary_columns, write_results
from gmac_dist.run.files import write_atomically
from gmac_dist.run.pages import Table, as_text, write_page
from gmac_dist.run.plotting import house_style

# What the `mode` column of results.csv holds. Scripts may filter by it.
_STORED_MODES = {TOTAL: "fixed total of copies", PER_WORKER: "fixed copies per worker"}


def write_scaling(scaling: ScalingResults, folder: Path) -> str:
    """Write report.html, results.csv, runs.csv and figures/. Returns a summary to print."""
    write_results(folder, [_csv_row(scaling, point) for point in scaling.points])
    runs = pd.DataFrame(_run_rows(scaling)).convert_dtypes()
    write_atomically(folder / "runs.csv", runs.to_csv(index=False).encode())
    speeds = {
        mode: [_speed_row(scaling, p) for p in scaling.points if p.mode == mode and p.timed]
        for mode in (TOTAL, PER_WORKER)
    }
    raced = [point for point in _in_order(scaling.points) if point.score_runs]
    scores = [_score_row(point) for point in raced]
    score_note = _score_note(scaling, raced) if raced else ""
    points = _in_order(scaling.points + scaling.unmeasured)
    forecasts = [f for p in points if (f := forecast(scaling, p)).here or f.with_cores]
    predictions, prediction_note = _prediction_rows(forecasts), _prediction_note(scaling, forecasts)
    warnings, findings = list(cautions(scaling)), list(conclusions(scaling))
    with house_style():
        write_page(
            folder,
            "gmac_dist.analysis.experiments",
            "scaling.html.jinja",
            scaling_figures(scaling),
            title=f"Scaling workers on {scaling.env}",
            speeds=speeds,
            scores=scores,
            score_note=score_note,
            predictions=predictions,
            prediction_note=prediction_note,
            cautions=warnings,
            conclusions=findings,
            first=scaling.points[0].values,
        )
    sections = {f"With a {mode}, as median (range):": rows for mode, rows in speeds.items()}
    sections |= {score_note: scores, prediction_note: predictions}
    listed = [f"\n{heading}\n{as_text(rows)}" for heading, rows in sections.items() if rows]
    return "\n".join([*listed, "", *warnings, *findings, f"Report: {folder / 'report.html'}"])


def _in_order(points: list[Point]) -> Iterator[Point]:
    for arm in dict.fromkeys(label(point.arm) for point in points):
        own = distinct(point for point in points if label(point.arm) == arm)
        yield from sorted(own, key=lambda point: (point.workers, point.values["envs"]))


def _csv_row(scaling: ScalingResults, point: Point) -> dict[str, Any]:
    row = {"env": scaling.env, **point.arm, "mode": _STORED_MODES[point.mode]}
    row |= {name: point.values[name] for name in ("workers", "cpus_per_worker", "envs")}
    untimed = "failed" if point.error else "not run" if point.fits else "does not fit"
    status = "finished" if point.timed else untimed
    row |= {"status": status, "above_cores": bool(point.flag), "error": point.error}
    if not point.timed:
        return row
    row |= scaling.figures_of(point) | summary_columns(point.typical.summary)
    predicted = forecast(scaling, point)
    loads = [run.other_cores for run in point.runs if run.other_cores is not None]
    row |= _spread_columns("steps_per_second", point.rate) | {
        "repeats": len(point.timed),
        "other_cores": max(loads, default=None),
        "predicted_steps_per_second": predicted.here and predicted.here.rate,
        "prediction_error": predicted.error,
        "recommended": recommend(scaling.arms()[label(point.arm)])[0] is point,
    }
    if point.score_runs:
        row |= {"target_score": point.target, "runs_to_target": len(point.score_runs)}
        row["reached_target"] = point.times_reached
        for unit in ("seconds", "steps"):
            row |= _spread_columns(f"{unit}_to_target", point.to_target(unit))
    return row


def _spread_columns(name: str, spread: Spread) -> dict[str, float | None]:
    pairs = zip((name, f"{name}_min", f"{name}_max"), spread, strict=True)
    return {column: value if isfinite(value) else None for column, value in pairs}


def _run_rows(scaling: ScalingResults) -> Iterator[dict[str, Any]]:
    kept = ("stopped_by", "steps", "seconds", "startup_seconds", "steps_per_second", "recent_score")
    for point in distinct(scaling.points):
        sizes = {name: point.values[name] for name in ("workers", "envs", "rollout")}
        for purpose, runs in (("speed", point.speed_runs), ("score", point.score_runs)):
            for run in runs:
                row = {"arm": label(point.arm), **sizes, "purpose": purpose, "seed": run.seed}
                row |= {name: run.summary.get(name) for name in kept}
                yield row | {"failed": bool(run.error), "other_cores": run.other_cores}


def _sizes(point: Point) -> dict[str, str]:
    return {
        **({"arm": label(point.arm)} if point.arm else {}),
        "workers": f"{point.workers}{' (above the cores)' * bool(point.flag)}",
        "envs": str(point.values["envs"]),
    }


def _with_range(spread: Spread) -> str:
    middle, low, high = (f"{value:,.0f}" if isfinite(value) else "not reached" for value in spread)
    return middle if spread.low == spread.high else f"{middle} ({low} to {high})"


def _speed_row(scaling: ScalingResults, point: Point) -> dict[str, str]:
    figures, sent = scaling.figures_of(point), point.typical.summary["bytes_per_step"]
    frames = figures["frames_per_second"]
    return _sizes(point) | {
        "steps/s": _with_range(point.rate),
        **({"frames/s": f"{frames:,.0f}"} if frames else {}),
        "speed-up": f"{figures['speed_up']:.2f}",
        "efficiency": f"{figures['efficiency']:.0%}",
        "sampling": f"{point.sampling_rate:,.0f} ({figures['sampling_speed_up']:.2f}x)",
        "ceiling": f"{figures['ceiling']:,.0f} ({figures['ceiling_speed_up']:.2f}x)",
        "bytes/step up": f"{sent['payload']:,.0f}",
        "down": f"{sent['weights']:,.0f}",
        "bottleneck": figures["bottleneck"],
    }


def _score_row(point: Point) -> dict[str, str]:
    startups = [s for run in point.score_runs if (s := run.summary.get("startup_seconds"))]
    return _sizes(point) | {
        "reached": f"{point.times_reached} of {len(point.score_runs)}",
        "seconds": _with_range(point.to_target("seconds")),
        "of which start-up": f"{median(startups):,.0f}" if startups else "-",
        "steps": _with_range(point.to_target("steps")),
    }


def _score_note(scaling: ScalingResults, raced: list[Point]) -> str:
    targets = " or ".join(dict.fromkeys(f"{point.target:g}" for point in raced))
    budgets = " or ".join(dict.fromkeys(f"{point.values['steps']:,}" for point in raced))
    return (
        f"Time to a score of {targets}, as median (range). A run is cut off after "
        f"{scaling.cutoff:g} s or {budgets} steps, and then counts as infinitely slow."
    )


def _prediction_rows(forecasts: list[Forecast]) -> Table:
    def shown(prediction: Prediction | None) -> str:
        return f"{prediction.rate:,.0f} ({prediction.limit})" if prediction else "-"

    elsewhere = any(each.with_cores for each in forecasts)
    return [
        _sizes(each.point)
        | {
            "predicted (limit)": shown(each.here),
            "measured": f"{each.point.rate.median:,.0f}" if each.point.timed else "-",
            "error": "-" if each.error is None else f"{each.error:+.0%}",
        }
        | ({"with enough cores": shown(each.with_cores)} if elsewhere else {})
        for each in forecasts
    ]


def _prediction_note(scaling: ScalingResults, forecasts: list[Forecast]) -> str:
    errors = [abs(each.error) for each in forecasts if each.error is not None]
    check = "With only one count measured, it could not be checked."
    if errors:
        check = (
            "Each measured count is predicted from the other counts only, with a median error of "
            f"{median(errors):.0%} and a worst of {max(errors):.0%}."
        )
    note = f"Prediction, not a measurement, in steps/s. {check}"
    if any(each.with_cores for each in forecasts):
        source = "measured at" if scaling.bandwidth else "assumed to be"
        gigabits = (scaling.bandwidth or ASSUMED_BANDWIDTH) * 8e-9
        note += (
            f"\nThe last column is unchecked. It adds machines, over a link {source} "
            f"{gigabits:.3g} Gbit/s."
        )
    return note
