"""`gmac compare`: plan a study, run what is left of it, and report."""

import re
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from gmac_dist.config import Request
from gmac_dist.driver.signals import Interrupts
from gmac_dist.envs.lookup import find_task
from gmac_dist.errors import RefusedError
from gmac_dist.experiments.arms import MOST_RUNS, folder_name, label, parse_arms
from gmac_dist.experiments.atari57 import expand_suite
from gmac_dist.experiments.comparison_report import write_comparison
from gmac_dist.experiments.grid import Grid
from gmac_dist.experiments.packing import Booking, run_packed, space_of
from gmac_dist.experiments.planning import plan_entries
from gmac_dist.experiments.results import is_finished, load_study
from gmac_dist.experiments.shares import planner_for
from gmac_dist.experiments.study import STUDY_FILE, Study, read_study
from gmac_dist.experiments.trial import Trial
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runtime.backends import Backend, open_backend


class Comparison:
    def __init__(
        self, names: list[str], vary: Sequence[str], seeds: int, episodes: int, request: Request
    ) -> None:
        """`request` holds what all runs have in common."""
        self._resources, self._common, self._episodes = (
            request.resources,
            request.as_values(),
            episodes,
        )
        self._arms, envs = parse_arms(self._common, vary), expand_suite(names)
        if (count := len(envs) * len(self._arms) * seeds) > MOST_RUNS:
            raise RefusedError(f"That is {count:,} runs, and a study holds at most {MOST_RUNS:,}.")
        first_seed = self._common.get("seed", 0)
        self._seeds = list(range(first_seed, first_seed + seeds))
        # The same command gets the same folder, so that running it again continues.
        default = Path("runs", folder_name("-".join(["compare", *names, *self._arms[0]])))
        self._folder = (request.resources.out or default).expanduser()
        if not any(self._folder.glob(f"*{STUDY_FILE}*")):  # Whole, or being written by a shard.
            RunFolder(self._folder).require_unused()
        self._tasks = {env: find_task(env) for env in envs}

    def run(self, interrupts: Interrupts, shard: str, reach: float | None, dry_run: bool) -> int:
        """Returns how many runs failed."""
        index, shards = _parse_shard(shard)
        with open_backend(self._resources, interrupts.check) as backend:
            study = self._plan(backend, store=False)  # Refuses before anything is written.
            study = study if dry_run else self._plan(backend, store=True)
            bookings = self._bookings(study)[index::shards]
            done = {
                b.trial.name for b in bookings if is_finished(Path(b.trial.folder), self._episodes)
            }
            share = ", ".join(f"{name} {value}" for name, value in study.share.items())
            print(f"{len(bookings)} runs in {self._folder}, {len(done)} done. Each gets {share}.")
            if dry_run:
                for trial, _ in bookings:
                    print(f"{'done' if trial.name in done else 'to do':5}  {trial.name}")
                return 0
            left = [booking for booking in bookings if booking.trial.name not in done]
            with closing(run_packed(left, space_of(backend), interrupts.check)) as outcomes:
                failed = sum(error is not None for _, error in outcomes)
        print(write_comparison(Grid(load_study(self._folder), reach), self._folder))
        return failed

    def _plan(self, backend: Backend, *, store: bool) -> Study:
        """The runs of this command, which must agree with those that the folder already holds."""
        with RunFolder(self._folder).locked(wait=True) if store else nullcontext():
            stored = read_study(self._folder)
            share, entries = plan_entries(self._common, self._arms, self._tasks, backend, stored)
            varied, seeds, episodes = list(self._arms[0]), self._seeds, self._episodes
            study = Study(
                varied=varied, episodes=episodes, share=share, seeds=seeds, entries=entries
            )
            whole = stored.extended(study) if stored else study
            if store:
                whole.write(self._folder)
        return study

    def _bookings(self, study: Study) -> list[Booking]:
        bookings = []
        for path, seed, entry in study.runs():
            env = entry.values["env"]
            values = self._common | entry.arm | entry.values | {"seed": seed}
            name = f"{env}, {label(entry.arm)}, seed {seed}"
            trial = Trial(name, str(self._folder / path), values, self._episodes)
            bookings.append(Booking(trial, planner_for(values, self._tasks[env])))
        return bookings


def _parse_shard(text: str) -> tuple[int, int]:
    """Shard N of N is shard 0, so that arrays may count from either 0 or 1."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise RefusedError(f"--shard takes I/N with I from 0 to N, such as 2/8, not {text!r}.")
    return int(match[1]) % int(match[2]), int(match[2])
