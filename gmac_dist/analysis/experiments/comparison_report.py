"""The report of `gmac compare` and `gmac report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmac_dist.analysis.experiments import tables, validity
from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.comparison_figures import comparison_figures
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.analysis.experiments.presentation import Presentation
from gmac_dist.analysis.experiments.results import Result, load_any
from gmac_dist.analysis.experiments.study import read_study
from gmac_dist.analysis.experiments.tables import summary_columns, write_results
from gmac_dist.run.files import lasting_path, url_scheme
from gmac_dist.run.folder import RunFolder, claim_new_path
from gmac_dist.run.pages import as_text, write_page
from gmac_dist.run.plotting import house_style
from gmac_dist.run.remote import working_copies

_MOST_ROWS_ON_SCREEN = 24


def report_on(
    paths: Sequence[Path],
    out: Path | None,
    episodes: int,
    presentation: Presentation,
    trust: bool = False,
) -> str:
    paths = [path if url_scheme(path) == "s3" else lasting_path(path) for path in paths]
    out = out and lasting_path(out)
    lone_study = paths[0] if len(paths) == 1 and read_study(paths[0]) else None
    if out and out != lone_study:
        earlier_report = any(out.glob("figures/scores*.pdf")) and not read_study(out)
        if not earlier_report:
            RunFolder(out).require_unused()
    if lone_study and not os.access(lone_study, os.W_OK):
        lone_study = None
    with working_copies(paths) as (local, urls):
        for result in (results := load_any(local, episodes, trust)):
            if url := urls.get(result.folder):
                result.name = url
                result.unevaluated = result.unevaluated.replace(str(result.folder), url)
        grid = Grid(results, presentation)
        return write_comparison(grid, out or lone_study or claim_new_path("report"))


def write_comparison(grid: Grid, folder: Path) -> str:
    """Write report.html, results.csv and figures/. Returns a summary to print."""
    kind, cautions = validity.kind_of_study(grid), list(validity.cautions(grid))
    makers = tables.final_scores, tables.suite_scores, tables.times_to_score, tables.costs
    final, suites, times, costs = (tables.without_arms(grid, make(grid)) for make in makers)
    with RunFolder(folder).locked(wait=True), house_style():
        write_results(folder, [_csv_row(result, grid) for result in grid.results])
        write_page(
            folder,
            "gmac_dist.analysis.experiments",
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
            seeds=tables.scores_by_seed(grid) if len(grid.arms) == 1 else [],
            times=times,
            costs=costs,
            troubled=validity.troubled_runs(grid),
        )
    table = as_text(final if len(final) <= _MOST_ROWS_ON_SCREEN else suites)
    cautions += dict.fromkeys(run.unevaluated for run in grid.results)
    return "\n".join(filter(None, [kind, table, *cautions, f"Report: {folder / 'report.html'}"]))


def _title(grid: Grid) -> str:
    envs = list(dict.fromkeys(result.env for result in grid.results))
    where = ", ".join(envs) if len(envs) <= 3 else f"{len(envs)} environments"
    return f"{where}, by {' and '.join(grid.varied)}" if grid.varied else where


def _csv_row(run: Result, grid: Grid) -> dict[str, Any]:
    row = {"run": run.name, "env": run.values["env"], **run.arm, "seed": run.values["seed"]}
    row |= {"label": run.title} if run.title != label(run.arm) else {}
    row |= {
        "status": run.status,
        "disturbed": bool(run.disturbances),
        "error": run.error or run.unevaluated,
    }
    if run.status == "finished":
        evaluation, score = run.evaluation, grid.reach[run.env]
        row |= {"eval_mean": evaluation["mean"], "eval_std": evaluation["std"]}
        row |= {"eval_episodes": len(evaluation["scores"]), "eval_cut": evaluation["cut"]}
        row |= {f"eval_info.{key}": mean for key, mean in evaluation.get("info", {}).items()}
        row["reach"] = score
        row |= {f"{axis}_to_reach": run.first_at(score, axis) for axis in ("seconds", "steps")}
    for name, value in summary_columns(run.summary).items():
        # A varied limit keeps its name, so what the run actually took needs another.
        row[f"summary.{name}" if name in run.arm else name] = value
    return row
