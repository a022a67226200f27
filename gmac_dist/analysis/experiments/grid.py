"""The runs of a comparison, arranged by environment and by arm."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from gmac_dist.analysis.experiments.atari57 import reference_scores
from gmac_dist.analysis.experiments.presentation import Presentation
from gmac_dist.analysis.experiments.results import Result

_PLAIN = Presentation()


class Grid:
    def __init__(self, results: Sequence[Result], presentation: Presentation = _PLAIN) -> None:
        self.results, self.arms = presentation.apply(results)
        self.finished = [run for run in self.results if run.status == "finished"]
        self.unfinished = [r for r in self.results if r.status == "unfinished" and len(r.curve)]
        """The runs that are going on or were stopped, and that have something to draw."""
        self.varied, reach = list(results[0].arm), presentation.reach
        self.measure = presentation.rank_by or "score"

        self.by_arm: dict[str, list[Result]] = {}
        """The finished runs. An arm without any is left out, here and in `cells`."""
        self.cells: dict[str, dict[str, list[Result]]] = {run.env: {} for run in self.finished}
        for run in sorted(self.finished, key=lambda run: self.arms.index(run.label)):
            self.by_arm.setdefault(run.label, []).append(run)
            self.cells[run.env].setdefault(run.label, []).append(run)
        self._examples = {run.env: run for run in reversed(self.finished)}
        self.reach = {
            env: self._default_reach(env) if reach is None else reach for env in self.cells
        }

    def scores(self, env: str, arm: str) -> np.ndarray:
        """The evaluation score of each seed."""
        return np.array([run.final for run in self.cells[env][arm]])

    def rated_game(self, env: str) -> str:
        """The environment's Atari game if that has reference scores, or else an empty string."""
        game, _ = self._examples[env].protocol or ("", 0)
        return game if game in reference_scores() else ""

    def suites(self) -> dict[str, list[str]]:
        """For each Atari protocol, the games that every arm has finished, if there are several."""
        games: dict[float, list[str]] = defaultdict(list)
        for env, arms in self.cells.items():
            protocol = self._examples[env].protocol
            if protocol and self.rated_game(env) and len(arms) == len(self.arms):
                games[protocol[1]].append(env)
        return {
            f"{len(envs)} Atari games, sticky actions {sticky:g}": envs
            for sticky, envs in games.items()
            if len(envs) > 1
        }

    def _default_reach(self, env: str) -> float:
        """The runs' own target, or else four fifths of the way to the best arm's usual peak."""
        example = self._examples[env]
        if (target := example.values["target_score"]) is not None and not example.measure:
            return target
        starts, peaks = [], []
        for runs in self.cells[env].values():
            if curves := [run.curve["score"] for run in runs if len(run.curve)]:
                starts += [curve.iloc[0] for curve in curves]
                peaks.append(median(curve.max() for curve in curves))
        return float(f"{0.2 * median(starts) + 0.8 * max(peaks):.3g}") if peaks else 0.0
