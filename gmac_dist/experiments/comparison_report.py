"""The report of `gmac compare` and `gmac report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmac_dist.experiments.comparison_figures import comparison_figures
from gmac_dist.experiments.findings import Findings
from gmac_dist.experiments.output import as_text, summary_columns, write_page, write_results
from gmac_dist.experiments.results import Result, load_any
from gmac_dist.experiments.study import read_study, taking_turns
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runs.plotting import house_style

_MOST_ROWS_ON_SCREEN = 24


def report_on(paths: Sequence[Path], out: Path | None, episodes: int, reach: float | None) -> str:
    if out and not (out / "results.csv").exists():
        RunFolder(out).require_unused()
    results = load_any(paths, episodes)
    lone_study = len(paths) == 1 and read_study(paths[0]) is not None
    folder = out or (paths[0] if lone_study else claim_new_path("report"))
    with taking_turns(folder):
        return write_comparison(results, folder, reach)


def write_comparison(results: Sequence[Result], folder: Path, reach: float | None) -> str:
    """Write report.html, results.csv and figures/. Returns the gist, for the screen."""
    findings = Findings(results, reach)
    final, suites, cautions = (
        findings.final_scores(),
        findings.suite_scores(),
        list(findings.cautions()),
    )
    envs = list(dict.fromkeys(result.env for result in results))
    where = ", ".join(envs) if len(envs) <= 3 else f"{len(envs)} environments"
    write_results(folder, [_row(result, findings) for result in results])
    with house_style():
        write_page(
            folder,
            "comparison.html.jinja",
            comparison_figures(findings),
            title=f"{' and '.join(results[0].arm) or 'Runs'} on {where}",
            findings=findings,
            final=final,
            suites=suites,
            cautions=cautions,
        )
    table = as_text(final if len(final) <= _MOST_ROWS_ON_SCREEN else suites)
    return "\n".join(
        filter(None, [findings.kind(), table, *cautions, f"Report: {folder / 'report.html'}"])
    )


def _row(result: Result, findings: Findings) -> dict[str, Any]:
    row = {
        "run": result.name,
        "env": result.values["env"],
        **result.arm,
        "seed": result.values["seed"],
    }
    row |= {"status": result.status, "disturbed": bool(result.disturbances), "error": result.error}
    if result.status == "finished":
        evaluation, score = result.evaluation, findings.thresholds[result.env]
        row |= {"eval_mean": evaluation["mean"], "eval_std": evaluation["std"]}
        row |= {"eval_episodes": len(evaluation["scores"]), "reach": score}
        row |= {f"{axis}_to_reach": result.first_at(score, axis) for axis in ("seconds", "steps")}
    # A varied limit keeps its name, and what the run actually took gets another.
    measured = summary_columns(result.summary).items()
    return row | {
        f"summary.{name}" if name in result.arm else name: value for name, value in measured
    }
