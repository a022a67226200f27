"""`gmac compare`: plan a study, run what is left of it, and report."""

import re
from collections.abc import Sequence
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gmac_dist.algorithms.train import task_for
from gmac_dist.algorithms.warm_start import with_network_of_source
from gmac_dist.analysis.experiments.arms import (
    MOST_RUNS,
    Vary,
    folder_name,
    label,
    parse_arms,
    require_effects,
    require_own_parts,
)
from gmac_dist.analysis.experiments.atari57 import expand_suite
from gmac_dist.analysis.experiments.comparison_report import write_comparison
from gmac_dist.analysis.experiments.dry_run import describe_study, rough_time
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.analysis.experiments.packing import PlannedTrial, run_packed, space_of
from gmac_dist.analysis.experiments.planning import plan_entries
from gmac_dist.analysis.experiments.presentation import Presentation
from gmac_dist.analysis.experiments.results import is_finished, load_study
from gmac_dist.analysis.experiments.shares import planner_for
from gmac_dist.analysis.experiments.study import STUDY_FILE, Study, read_study
from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.config import Request
from gmac_dist.config.names import name_of
from gmac_dist.config.settings import Values
from gmac_dist.config.values import whole_number
from gmac_dist.distributed.backends import Backend, open_backend
from gmac_dist.envs.gym import Factory
from gmac_dist.envs.infos import SUCCESS
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.run.command import Interrupts
from gmac_dist.run.files import lasting_path
from gmac_dist.run.folder import RunFolder


class Compared(NamedTuple):
    path: Path
    results: pd.DataFrame
    """What `results.csv` holds: one row per run, with its `status`."""


def compare(
    *envs: str | Factory,
    vary: Vary = (),
    seeds: int = 5,
    episodes: int = 30,
    reach: float | None = None,
    rank_by: str | None = None,
    labels: str | Sequence[str] = (),
    order: str | Sequence[str] = (),
    config: str | PathLike[str] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Compared:
    """Trains and evaluates every combination of the settings in `vary`, on every environment.

    - `vary` maps settings to lists of values, such as `{"algo": ["a2c", "ppo"]}`.
    - `seeds` is the number of runs for each combination and environment.
    - `episodes` is the number of evaluation episodes for each run.
    - `reach` is a score. The report shows how long each run took to reach it.
    - `rank_by` is `"is_success"` or one of `info_keys`, which then takes the score's place.
    - `labels` name the arms in the report, and `order` lists the labels to show first.
    - `settings`, `config` and `trust` are as for `train`, and apply to all runs.

    The result has `path`, the study's folder, and `results`, a table with one row per run. The same
    call again continues where it stopped. A run that fails is marked in the results, and the others
    go on.
    """
    request = Request.parse(settings | {"env": envs[0] if envs else None}, config, trust=trust)
    if not envs:
        raise RefusedError("Name at least one environment to compare on.")
    with (interrupts := Interrupts()).caught():
        comparison = Comparison(envs, vary, seeds, episodes, request)
        presentation = Presentation.parse(reach, rank_by, labels, order)
        comparison.run(interrupts, "0/1", presentation, dry_run=False)
    return Compared(comparison.folder, pd.read_csv(comparison.folder / "results.csv"))


class Comparison:
    def __init__(
        self,
        envs: Sequence[str | Factory],
        vary: Vary,
        seeds: int | str,
        episodes: int | str,
        request: Request,
    ) -> None:
        """`request` holds what all runs have in common."""
        self._request = request = with_network_of_source(request)
        self._resources = request.resources
        self._common = request.as_values()
        seeds = whole_number("seeds", seeds, 1)
        self._episodes = whole_number("episodes", episodes, 1)
        self._arms = parse_arms(self._common, vary)
        require_own_parts(request, self._arms)
        each = [request.but(env=env) for env in expand_suite(envs)]
        self._requests = {one.given["env"]: one for one in each}
        if len(self._requests) < len(each):
            raise RefusedError("Two of the environments have the same name. Give each its own.")
        if (count := len(each) * len(self._arms) * seeds) > MOST_RUNS:
            raise RefusedError(f"That is {count:,} runs, and a study holds at most {MOST_RUNS:,}.")
        first_seed = self._common.get("seed", 0)
        self._seeds = list(range(first_seed, first_seed + seeds))
        # The same command gets the same folder, so that running it again continues.
        default = Path(
            "runs", folder_name("-".join(["compare", *map(name_of, envs), *self._arms[0]]))
        )
        self.folder = lasting_path(request.resources.out or default)
        if not any(self.folder.glob(f"*{STUDY_FILE}*")):  # A shard may still be writing it.
            RunFolder(self.folder).require_unused()
        self._tasks = {
            env: task_for(one.but(**self._arms[0])) for env, one in self._requests.items()
        }

    def run(
        self, interrupts: Interrupts, shard: str, presentation: Presentation, dry_run: bool
    ) -> int:
        """Returns how many runs failed."""
        index, shards = _parse_shard(shard)
        self._check(presentation)
        with open_backend(self._resources, interrupts.check) as backend:
            study = self._plan(backend, store=False)  # Refuses before anything is written.
            if not read_study(self.folder):
                require_effects(self._request, self._runs_of(study))
            study = study if dry_run else self._plan(backend, store=True)
            planned = self._planned_trials(study)[index::shards]
            done = {b.trial.name for b in planned if is_finished(b.trial)}
            share = ", ".join(f"{name} {value}" for name, value in study.share.items())
            print(f"{len(planned)} runs in {self.folder}, {len(done)} done. Each gets {share}.")
            left = [each for each in planned if each.trial.name not in done]
            if dry_run:
                print(describe_study(study, [each.trial for each in planned], done), flush=True)
                print(rough_time([each.trial for each in left], backend))
                return 0
            with closing(run_packed(left, space_of(backend), interrupts.check)) as outcomes:
                failed = sum(error is not None for _, error in outcomes)
        results = load_study(self.folder, self._request.consent.trust)
        print(write_comparison(Grid(results, presentation), self.folder))
        return failed

    def _check(self, presentation: Presentation) -> None:
        """Refuses now what the report would refuse after all the training."""
        earlier = study.entries.values() if (study := read_study(self.folder)) else ()
        arms = [*(entry.arm for entry in earlier), *self._arms]
        presentation.arrange(list(dict.fromkeys(map(label, arms))))
        for arm in self._arms:
            keys = (self._common | arm).get("info_keys", ())
            if presentation.rank_by not in (None, SUCCESS, *keys):
                raise RefusedError(f"To rank by {presentation.rank_by}, name it in --info-keys.")

    def _plan(self, backend: Backend, *, store: bool) -> Study:
        """The runs of this command, which must agree with those that the folder already holds."""
        with RunFolder(self.folder).locked(wait=True) if store else nullcontext():
            stored = read_study(self.folder)
            share, entries = plan_entries(self._common, self._arms, self._tasks, backend, stored)
            varied, seeds, episodes = list(self._arms[0]), self._seeds, self._episodes
            study = Study(
                varied=varied, episodes=episodes, share=share, seeds=seeds, entries=entries
            )
            whole = stored.extended(study) if stored else study
            if store:
                whole.write(self.folder)
        return study

    def _runs_of(self, study: Study) -> list[tuple[Values, Values, Task]]:
        entries = study.entries.values()
        return [(e.arm, self._common | e.values, self._tasks[e.values["env"]]) for e in entries]

    def _planned_trials(self, study: Study) -> list[PlannedTrial]:
        planned = []
        for path, seed, entry in study.runs():
            env = entry.values["env"]
            # Moving environments between workers would restart episodes in only some runs.
            values = {"rebalance": False} | self._common | entry.arm | entry.values | {"seed": seed}
            values |= self._requests[env].but(**entry.arm).consent.given  # Objects, not labels.
            name = f"{env}, {label(entry.arm)}, seed {seed}"
            trial = Trial(name, str(self.folder / path), values, self._episodes)
            planned.append(PlannedTrial(trial, planner_for(values, self._tasks[env])))
        return planned


def _parse_shard(text: str) -> tuple[int, int]:
    """Shard N of N is shard 0, so that arrays may count from either 0 or 1."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise RefusedError(f"--shard takes I/N with I from 0 to N, such as 2/8, not {text!r}.")
    return int(match[1]) % int(match[2]), int(match[2])
