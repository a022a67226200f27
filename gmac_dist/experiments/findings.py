"""What a set of runs shows, as tables of text and plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import median
from typing import Any

import numpy as np

from gmac_dist.experiments import estimates
from gmac_dist.experiments.arms import shown
from gmac_dist.experiments.atari57 import human_normalized, reference_scores
from gmac_dist.experiments.estimates import Estimate, Games, iqm, optimality_gap, stratified
from gmac_dist.experiments.results import Result

Table = list[dict[str, Any]]
_MOST_ARMS_IN_PAIRS = 4  # With more, each is compared only with the first.
_SAME_IF_CONTROLLED = ("algo", "optimizer", "lr", "envs", "rollout", "steps", "batch")


class Findings:
    def __init__(self, results: Sequence[Result], reach: float | None) -> None:
        self.results = results
        self.finished = [result for result in results if result.status == "finished"]
        self.arms = list(dict.fromkeys(result.label for result in results))
        self.cells: dict[str, dict[str, list[Result]]] = defaultdict(dict)
        """The finished runs, by environment and then by arm."""
        for result in sorted(self.finished, key=lambda result: self.arms.index(result.label)):
            self.cells[result.env].setdefault(result.label, []).append(result)
        self.cells = {r.env: self.cells[r.env] for r in self.finished}
        self.thresholds = {
            env: self._threshold(env) if reach is None else reach for env in self.cells
        }

    def differences(self) -> Table:
        """Every setting in which the arms differ, on any environment."""
        seen: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        for result in self.results:
            for name, value in result.values.items():
                seen[name, result.env, result.label].add(shown(value))
        rows = []
        for name in dict.fromkeys(name for name, _, _ in seen if name not in ("env", "seed")):
            envs = dict.fromkeys(result.env for result in self.results)
            grid = [[seen.get((name, env, arm), set()) for arm in self.arms] for env in envs]
            if any(len({frozenset(values) for values in row if values}) > 1 for row in grid):
                cells = (
                    " or ".join(sorted(set().union(*column))) for column in zip(*grid, strict=True)
                )
                source = "varied" if name in self.results[0].arm else "followed from it"
                rows.append(
                    {"setting": name, "source": source} | dict(zip(self.arms, cells, strict=True))
                )
        return rows

    def kind(self) -> str:
        varied, differing = (
            list(self.results[0].arm),
            {row["setting"] for row in self.differences()},
        )
        if len(self.arms) == 1:
            return "All runs have the same settings, so there is nothing to compare."
        if "algo" in differing:
            return (
                "This compares whole algorithms, each with its own defaults. It is not a "
                "controlled experiment: any setting in the table below may explain a difference."
            )
        if "schedule" in differing and not differing.intersection(_SAME_IF_CONTROLLED):
            return (
                "This is a controlled experiment: every arm has the same objective, optimiser, "
                "copies, rollout length, step budget and steps per update."
            )
        if differing <= set(varied):
            return f"This is a controlled experiment: the arms differ only in {', '.join(varied)}."
        return "This is not a controlled experiment: other settings follow the varied ones."

    def cautions(self) -> Iterator[str]:
        counts = [
            [self._scores(env, arm) for env in self.cells if arm in self.cells[env]]
            for arm in self.arms
        ]
        if few := [games for games in counts if games and not estimates.enough_seeds(games)]:
            fewest = min(len(runs) for games in few for runs in games)
            yield (
                f"With {fewest} finished seed{'s' * (fewest != 1)} per arm there are too few seeds "
                "to tell the arms apart, and the intervals are too narrow. Run at least 5."
            )
        for status in ("failed", "unfinished"):
            if count := sum(result.status == status for result in self.results):
                yield f"{count} of {len(self.results)} runs are {status}, and in no figure."
        if count := sum(bool(result.disturbances) for result in self.finished):
            yield f"{count} of the runs met a fault or a restart, so their times are less fair."
        if len({result.protocol[1] for result in self.finished if result.protocol}) > 1:
            yield "Games with and without sticky actions are two protocols, and are not pooled."
        if len(
            {(result.env, result.label, result.values["seed"]) for result in self.finished}
        ) < len(self.finished):
            yield "Some runs of one arm share a seed, so they are not independent."
        if len({len(result.evaluation["scores"]) for result in self.finished}) > 1:
            yield "The runs were evaluated on different numbers of episodes."

    def final_scores(self) -> Table:
        rows = []
        for env, arms in self.cells.items():
            for arm, runs in arms.items():
                scores, game = self._scores(env, arm), self._rated_game(env)
                row = {"environment": env, "arm": arm, "seeds": len(runs)}
                row |= {
                    "IQM": _interval(stratified(iqm, [scores]), len(runs)),
                    "mean": _short(scores.mean()),
                }
                if any(map(self._rated_game, self.cells)):
                    row["human-normalised IQM"] = (
                        f"{iqm(human_normalized(game, scores)):.2f}" if game else "-"
                    )
                rows.append(row)
        return rows

    def suite_scores(self) -> Table:
        rows = []
        for suite, envs in self._suites().items():
            for arm in self.arms:
                games = [
                    human_normalized(self._rated_game(env), self._scores(env, arm)) for env in envs
                ]
                seeds = min(map(len, games))
                rows.append(
                    {
                        "suite": suite,
                        "arm": arm,
                        "human-normalised IQM": _interval(stratified(iqm, games), seeds),
                        "optimality gap": _interval(stratified(optimality_gap, games), seeds),
                    }
                )
        return rows

    def improvements(self) -> Table:
        pooled = {env for envs in self._suites().values() for env in envs}
        groups = self._suites() | {env: [env] for env in self.cells if env not in pooled}
        rows = []
        for group, envs in groups.items():
            arms = list(self.cells[envs[0]])
            pairs = [
                p
                for p in combinations(arms, 2)
                if len(arms) <= _MOST_ARMS_IN_PAIRS or p[0] == arms[0]
            ]
            for theirs, ours in pairs:
                x, y = ([self._scores(env, arm) for env in envs] for arm in (ours, theirs))
                chance = estimates.probability_of_improvement(x, y)
                rows.append(
                    {
                        "on": group,
                        "X": ours,
                        "Y": theirs,
                        "P(X > Y)": _interval(chance, min(map(len, x + y)), "{:.2f}".format),
                        "verdict": _verdict(chance, x, y),
                    }
                )
        return rows

    def times_to_score(self) -> Table:
        """A seed that never gets there counts as infinitely slow."""
        rows = []
        for env, arms in self.cells.items():
            for arm, runs in arms.items():
                score = self.thresholds[env]
                seconds, steps = (
                    [run.first_at(score, axis) for run in runs] for axis in ("seconds", "steps")
                )
                row = {"environment": env, "score": _short(score), "arm": arm}
                row["seeds there"] = f"{np.isfinite(seconds).sum()} of {len(runs)}"
                for name, times in (("median seconds", seconds), ("median steps", steps)):
                    row[name] = (
                        _short(median(times)) if np.isfinite(median(times)) else "not reached"
                    )
                rows.append(row)
        return rows

    def costs(self) -> Table:
        rows = []
        for arm, runs in self.by_arm().items():
            summaries = [run.summary for run in runs]
            gpu = [summary["gpu_use"] for summary in summaries if summary["gpu_use"]]
            dropped = sum(s["dropped_steps"] for s in summaries) / max(
                1, sum(s["steps"] for s in summaries)
            )
            rows.append(
                {
                    "arm": arm,
                    "steps per second": _short(median(s["steps_per_second"] for s in summaries)),
                    "GPU use": f"{median(gpu):.0%}" if gpu else "no GPU",
                    "peak MiB, learner": _peak(summaries, "learner"),
                    "peak MiB, each worker": _peak(summaries, "worker"),
                    "mean staleness": f"{np.mean([s['staleness_mean'] for s in summaries]):.2f}",
                    "steps dropped": f"{dropped:.1%}",
                }
            )
        return rows

    def troubled_runs(self) -> Table:
        return [
            {
                "run": r.name,
                "status": r.status,
                "what happened": r.error[:500] or r.disturbances or "-",
            }
            for r in self.results
            if r.status == "failed" or r.disturbances
        ]

    def by_arm(self) -> dict[str, list[Result]]:
        runs = {
            arm: [result for result in self.finished if result.label == arm] for arm in self.arms
        }
        return {arm: found for arm, found in runs.items() if found}

    def _scores(self, env: str, arm: str) -> np.ndarray:
        return np.array([run.evaluation["mean"] for run in self.cells[env][arm]])

    def _any_run(self, env: str) -> Result:
        return next(iter(self.cells[env].values()))[0]

    def _rated_game(self, env: str) -> str:
        """The game, if it has reference scores."""
        game, _ = self._any_run(env).protocol or ("", 0)
        return game if game in reference_scores() else ""

    def _suites(self) -> dict[str, list[str]]:
        """For each protocol, the games that every arm has finished, if there are several."""
        games: dict[float, list[str]] = defaultdict(list)
        for env, arms in self.cells.items():
            if (
                (protocol := self._any_run(env).protocol)
                and self._rated_game(env)
                and len(arms) == len(self.arms)
            ):
                games[protocol[1]].append(env)
        return {
            f"{len(envs)} Atari games, sticky actions {sticky:g}": envs
            for sticky, envs in games.items()
            if len(envs) > 1
        }

    def _threshold(self, env: str) -> float:
        """The runs' own target, or else four fifths of the way to the best arm's usual peak."""
        if (target := self._any_run(env).values["target_score"]) is not None:
            return target
        arms = [
            [run.curve["score"] for run in runs if len(run.curve)]
            for runs in self.cells[env].values()
        ]
        if not any(arms):
            return 0.0
        start = median(curve.iloc[0] for curves in arms for curve in curves)
        peak = max(median(curve.max() for curve in curves) for curves in arms if curves)
        return float(f"{start + 0.8 * (peak - start):.3g}")


def _verdict(chance: Estimate, ours: Games, theirs: Games) -> str:
    if not (estimates.enough_seeds(ours) and estimates.enough_seeds(theirs)):
        return "too few seeds to tell"
    if chance.low <= 0.5 <= chance.high:
        return "no clear difference"
    return "X is better" if chance.value > 0.5 else "Y is better"


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _interval(estimate: Estimate, seeds: int, write: Any = _short) -> str:
    value, low, high = map(write, estimate)
    return f"{value} [{low}, {high}]" if seeds > 1 else value


def _peak(summaries: Sequence[Mapping[str, Any]], role: str) -> str:
    host, gpu = (
        max(s["peak_memory_mb"].get(k, 0) for s in summaries) for k in (role, f"{role}_gpu")
    )
    return f"{host:,}" + f" + {gpu:,} on the GPU" * bool(gpu)
