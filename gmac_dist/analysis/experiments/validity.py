"""What a comparison can and cannot show: how its arms differ, and what weakens it."""

import math
from collections import defaultdict
from collections.abc import Iterator

from gmac_dist.analysis.experiments.arms import shown
from gmac_dist.analysis.experiments.estimates import enough_seeds
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.run.pages import Table


def differences(grid: Grid) -> Table:
    """Every setting in which the arms differ, on any environment."""
    seen: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for run in grid.results:
        for name, value in run.values.items():
            seen[name][run.env][run.label] = shown(value)
    rows = []
    for name, by_env in seen.items():
        differs = any(len(set(by_arm.values())) > 1 for by_arm in by_env.values())
        if differs and name not in ("env", "seed"):
            row = {"setting": name, "source": "varied" if name in grid.varied else "its default"}
            for arm in grid.arms:
                values = {by_arm[arm] for by_arm in by_env.values() if arm in by_arm}
                row[arm] = " or ".join(sorted(values))
            rows.append(row)
    return rows


def kind_of_study(grid: Grid) -> str:
    if len(grid.arms) == 1:
        seeds = len({run.values["seed"] for run in grid.results})
        return f"This is a summary of {seeds} seed{'s' * (seeds > 1)} with the same settings."
    # The learner's threads follow the schedule, but on the same cores.
    differing = {row["setting"] for row in differences(grid)} - {"learner_threads"}
    if "algo" in differing:
        return (
            "This compares whole algorithms, each with its own defaults. It is not a "
            "controlled experiment: any setting in which they differ may explain a result."
        )
    if any(run.summary.get("slot_moves") for run in grid.finished):
        return "This is not a controlled experiment: some runs moved environments between workers."
    if differing == {"schedule"}:
        return (
            "This is a controlled experiment: every arm has the same objective, optimiser, "
            "environments, rollout length, step budget and steps per update."
        )
    levels = ({shown(run.arm[name]) for run in grid.results} for name in grid.varied)
    if differing <= set(grid.varied) and len(grid.arms) == math.prod(map(len, levels)):
        return f"This is a controlled experiment: the arms differ only in {', '.join(grid.varied)}."
    return "This is not a controlled experiment: several settings change together."


def cautions(grid: Grid) -> Iterator[str]:
    finished = grid.finished
    for arm in grid.by_arm:
        scores = [grid.scores(env, arm) for env, arms in grid.cells.items() if arm in arms]
        if not enough_seeds(scores):
            aim = "to tell the arms apart" if len(grid.arms) > 1 else "to judge the spread"
            yield (
                f"There are too few seeds {aim}: {min(map(len, scores))}, where 5 "
                "are needed. So there are no intervals, and bands show the range of the runs."
            )
            break
    for status in ("failed", "unfinished", "unevaluated"):
        if count := sum(run.status == status for run in grid.results):
            drawn = status == "unfinished" and grid.unfinished
            fate = (
                "and are only drawn, as thin lines that end in a dot"
                if drawn
                else "and in no figure"
            )
            yield f"{count} of {len(grid.results)} runs are {status}, {fate}."
    if count := sum(bool(run.disturbances) for run in finished):
        yield f"{count} of the runs met a fault or a restart, so their times are less fair."
    if cut := [run.evaluation for run in finished if run.evaluation["cut"]]:
        yield (
            f"In {len(cut)} of the runs, evaluation episodes had not ended after "
            f"{cut[0]['max_episode_steps']:,} steps. They count with their score so far."
        )
    if count := sum(run.lacks_episodes for run in finished):
        yield f"{count} of the runs lack rows of episodes.csv, and so parts of their curves."
    if len({run.protocol[1] for run in finished if run.protocol}) > 1:
        yield "Games with and without sticky actions are two protocols, and are not pooled."
    if len({(run.env, run.label, run.values["seed"]) for run in finished}) < len(finished):
        yield "Some runs of one arm share a seed, so they are not independent."
    if len({len(run.evaluation["scores"]) for run in finished}) > 1:
        yield "The runs were evaluated on different numbers of episodes."


def troubled_runs(grid: Grid) -> Table:
    return [
        {
            "run": run.name,
            "status": run.status,
            "cause": (run.error or run.unevaluated)[:500] or run.disturbances,
        }
        for run in grid.results
        if run.status in ("failed", "unevaluated") or run.disturbances
    ]
