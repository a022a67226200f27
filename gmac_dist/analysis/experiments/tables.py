"""The score and cost tables of a comparison."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from gmac_dist.analysis.experiments.atari57 import human_normalized
from gmac_dist.analysis.experiments.estimates import (
    Estimate,
    ScoresByEnv,
    enough_seeds,
    iqm,
    optimality_gap,
    probability_of_improvement,
    stratified,
    verdicts,
)
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.analysis.experiments.results import Result
from gmac_dist.run.files import write_atomically
from gmac_dist.run.pages import Table

_MOST_ARMS_IN_PAIRS = 4  # With more, each is compared only with the first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def without_arms(grid: Grid, rows: Table) -> Table:
    """A study of one arm needs no column for it."""
    return [{k: v for k, v in row.items() if k != "arm" or len(grid.arms) > 1} for row in rows]


def final_scores(grid: Grid) -> Table:
    rows, any_rated = [], any(map(grid.rated_game, grid.cells))
    others = _other_measures(grid)
    for env, arms in grid.cells.items():
        for arm in arms:
            scores, game = grid.scores(env, arm), grid.rated_game(env)
            row = {"environment": env, "arm": arm, "seeds": str(len(scores))}
            row["IQM"] = _with_interval(stratified(iqm, [scores]), [scores])
            row["mean"] = _short(scores.mean())
            if any_rated:
                row["human-normalised"] = (
                    f"{iqm(human_normalized(game, scores)):.2f}" if game else ""
                )
            runs = grid.cells[env][arm]
            rows.append(row | {name: _mean_of(runs, key) for name, key in others.items()})
    return rows


def scores_by_seed(grid: Grid) -> Table:
    others = _other_measures(grid)
    return [
        {"environment": run.env, "seed": str(run.values["seed"]), grid.measure: _short(run.final)}
        | {name: _mean_of([run], key) for name, key in others.items()}
        | {"steps": f"{run.summary['steps']:,}", "seconds": _short(run.summary["seconds"])}
        for arms in grid.cells.values()
        for runs in arms.values()
        for run in runs
    ]


def _other_measures(grid: Grid) -> dict[str, str | None]:
    """What the evaluations have besides the ranked measure, by heading. None is the score."""
    keys = dict.fromkeys(key for run in grid.finished for key in run.evaluation.get("info", {}))
    ranked = grid.results[0].measure
    return {f"mean {key or 'return'}": key for key in (None, *keys) if key != ranked}


def _mean_of(runs: Sequence[Result], key: str | None) -> str:
    found = (r.evaluation.get("info", {}).get(key) if key else r.evaluation["mean"] for r in runs)
    numbers = [number for number in found if number is not None]
    return _short(fmean(numbers)) if numbers else ""


def suite_scores(grid: Grid) -> Table:
    rows = []
    for suite, envs in grid.suites().items():
        for arm in grid.arms:
            games = [human_normalized(grid.rated_game(env), grid.scores(env, arm)) for env in envs]
            row = {"suite": suite, "arm": arm}
            for name, statistic in (
                ("human-normalised IQM", iqm),
                ("optimality gap", optimality_gap),
            ):
                row[name] = _with_interval(stratified(statistic, games), games)
            rows.append(row)
    return rows


def improvements(grid: Grid) -> Table:
    """Pairwise comparisons of the arms, for each suite and each environment outside a suite."""
    suites, rows, compared = grid.suites(), [], []
    pooled = {env for envs in suites.values() for env in envs}
    for group, envs in (suites | {env: [env] for env in grid.cells if env not in pooled}).items():
        arms = list(grid.cells[envs[0]])
        pairs = list(combinations(arms, 2))
        for theirs, ours in pairs if len(arms) <= _MOST_ARMS_IN_PAIRS else pairs[: len(arms) - 1]:
            x, y = ([grid.scores(env, arm) for env in envs] for arm in (ours, theirs))
            chance = probability_of_improvement(x, y)
            shown = _with_interval(chance, x, y, write="{:.2f}".format)
            rows.append({"on": group, "X": ours, "Y": theirs, "P(X > Y)": shown})
            compared.append((x, y))
    return [row | {"verdict": text} for row, text in zip(rows, verdicts(compared), strict=True)]


def times_to_score(grid: Grid) -> Table:
    """A seed that never gets there counts as infinitely slow."""
    rows = []
    for env, arms in grid.cells.items():
        for arm, runs in arms.items():
            row = {"environment": env, "score": _short(grid.reach[env]), "arm": arm}
            for axis in ("seconds", "steps"):
                times = [run.first_at(grid.reach[env], axis) for run in runs]
                middle = median(times)
                row["seeds there"] = f"{np.isfinite(times).sum()} of {len(runs)}"
                row[f"median {axis}"] = _short(middle) if np.isfinite(middle) else "not reached"
            rows.append(row)
    return rows


def costs(grid: Grid) -> Table:
    rows = []
    for arm, runs in grid.by_arm.items():
        rates, gpu, staleness, dropped, steps = (
            [run.summary[name] or 0 for run in runs]
            for name in ("steps_per_second", "gpu_use", "staleness_mean", "dropped_steps", "steps")
        )
        rows.append(
            {
                "arm": arm,
                "steps per second": _short(median(rates)),
                "GPU use": f"{median(gpu):.0%}" if any(gpu) else "none",
                "peak MiB, learner": _peak_memory(runs, "learner"),
                "peak MiB, a worker": _peak_memory(runs, "worker"),
                "mean staleness": f"{fmean(staleness):.2f}",
                "steps dropped": f"{sum(dropped) / max(1, sum(steps)):.1%}",
            }
        )
    return rows


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _with_interval(
    estimate: Estimate, *arms: ScoresByEnv, write: Callable[[float], str] = _short
) -> str:
    value, low, high = map(write, estimate)
    return f"{value} [{low}, {high}]" if all(map(enough_seeds, arms)) else value


def _peak_memory(runs: Sequence[Result], role: str) -> str:
    peaks = [run.summary["peak_memory_mb"] for run in runs]
    host, gpu = (max(peak.get(name, 0) for peak in peaks) for name in (role, f"{role}_gpu"))
    return f"{host:,} + {gpu:,} on the GPU" if gpu else f"{host:,}"


def write_results(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Nested fields become dotted columns."""
    table = (
        pd.json_normalize([dict(row) for row in rows]).convert_dtypes().astype(object).map(_inert)
    )
    write_atomically(folder / "results.csv", table.to_csv(index=False).encode())


def summary_columns(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name != "worker_placement"}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. The apostrophe keeps it text."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        else cell
    )
