"""The report of `gmac compare` and `gmac report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmac_dist.experiments import tables, validity
from gmac_dist.experiments.comparison_figures import comparison_figures
from gmac_dist.experiments.grid import Grid
from gmac_dist.experiments.output import summary_columns, write_results
from gmac_dist.experiments.results import Result, load_any
from gmac_dist.experiments.study import read_study
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runs.pages import as_text, write_page
from gmac_dist.runs.plotting import house_style

_MOST_ROWS_ON_SCREEN = 24


def report_on(
    paths: Sequence[Path], out: Path | None, episodes: int, reach: float | None, trust: bool = False
) -> str:
    lone_study = paths[0] if len(paths) == 1 and read_study(paths[0]) else None
    if out and out != lone_study:
        earlier_report = (out / "figures/time-to-score.pdf").exists() and not read_study(out)
        if not earlier_report:
            RunFolder(out).require_unused()
    grid = Grid(load_any(paths, episodes, trust), reach)
    return write_comparison(grid, out or lone_study or claim_new_path("report"))


def write_comparison(grid: Grid, folder: Path) -> str:
    """Write report.html, results.csv and figures/. Returns the gist, for the screen."""
    kind, cautions = validity.kind_of_study(grid), list(validity.cautions(grid))
    final, suites = tables.final_scores(grid), tables.suite_scores(grid)
    with RunFolder(folder).locked(wait=True), house_style():
        write_results(folder, [_csv_row(result, grid) for result in grid.results])
        write_page(
            folder,
            "gmac_dist.experiments",
            "comparison.html.jinja",
            comparison_figures(grid),
            title=_title(grid),
            grid=grid,
            kind=kind,
            cautions=cautions,
            differences=validity.differences(grid),
            final=final,
            suites=suites,
            improvements=tables.improvements(grid),
            times=tables.times_to_score(grid),
            costs=tables.costs(grid),
            troubled=validity.troubled_runs(grid),
        )
    table = as_text(final if len(final) <= _MOST_ROWS_ON_SCREEN else suites)
    return "\n".join(filter(None, [kind, table, *cautions, f"Report: {folder / 'report.html'}"]))


def _title(grid: Grid) -> str:
    envs = list(dict.fromkeys(result.env for result in grid.results))
    where = ", ".join(envs) if len(envs) <= 3 else f"{len(envs)} environments"
    return f"{where}, by {' and '.join(grid.varied)}" if grid.varied else where


def _csv_row(run: Result, grid: Grid) -> dict[str, Any]:
    row = {"run": run.name, "env": run.values["env"], **run.arm, "seed": run.values["seed"]}
    row |= {"status": run.status, "disturbed": bool(run.disturbances), "error": run.error}
    if run.status == "finished":
        evaluation, score = run.evaluation, grid.reach[run.env]
        row |= {"eval_mean": evaluation["mean"], "eval_std": evaluation["std"]}
        row |= {"eval_episodes": len(evaluation["scores"]), "reach": score}
        row |= {f"{axis}_to_reach": run.first_at(score, axis) for axis in ("seconds", "steps")}
    for name, value in summary_columns(run.summary).items():
        # A varied limit keeps its name, so what the run actually took needs another.
        row[f"summary.{name}" if name in run.arm else name] = value
    return row
