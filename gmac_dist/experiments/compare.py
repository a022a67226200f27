"""`gmac compare`: plan a study, run what is left of it, and report."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gmac_dist.config import Request, Resources
from gmac_dist.config.presets import Values
from gmac_dist.driver.signals import Interrupts
from gmac_dist.envs.lookup import find_task
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.experiments.arms import MOST_RUNS, folder_name, label, parse_arms, resolve_arm
from gmac_dist.experiments.atari57 import expand_suite
from gmac_dist.experiments.comparison_report import write_comparison
from gmac_dist.experiments.packing import Booking, run_packed, space_of
from gmac_dist.experiments.results import is_finished, load_study
from gmac_dist.experiments.shares import Shape, fixed_share, planner_for
from gmac_dist.experiments.study import Entry, Study, read_study, taking_turns
from gmac_dist.experiments.trial import Trial
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runtime.backends import Backend, open_backend

# These shape a run's time, so a study fixes them. The others may change between its calls.
_PART_OF_STUDY = Resources.model_fields.keys() - {
    "out",
    "address",
    "worker_timeout",
    "checkpoint_seconds",
}


@dataclass(frozen=True)
class Comparison:
    envs: list[str]
    vary: Sequence[str]
    seeds: int
    episodes: int
    request: Request  # What all runs have in common.
    reach: float | None = None

    def run(
        self, interrupts: Interrupts, *, shard: str | None = None, dry_run: bool = False
    ) -> int:
        """Returns how many runs failed."""
        index, shards = _parse_shard(shard or "0/1")
        out, envs = self.request.resources.out or self._default_out(), expand_suite(self.envs)
        folder, common = out.expanduser(), self.request.as_values()
        arms = parse_arms(common, self.vary)
        if (count := len(envs) * len(arms) * self.seeds) > MOST_RUNS:
            raise RefusedError(f"That is {count:,} runs, and a study holds at most {MOST_RUNS:,}.")
        if read_study(folder) is None:
            RunFolder(folder).require_unused()
        tasks = {env: find_task(env) for env in envs}

        with open_backend(self.request.resources, interrupts.check) as backend:
            study = self._plan(folder, tasks, arms, backend)  # Refuses before anything is written.
            if not dry_run:
                with taking_turns(folder):
                    study = self._plan(folder, tasks, arms, backend)  # Another shard may be first.
                    ((read_study(folder) or study).extended(study)).write(folder)
            bookings = self._bookings(study, folder, tasks)[index::shards]
            left = [b for b in bookings if not is_finished(Path(b.trial.folder), self.episodes)]
            share = ", ".join(f"{name} {value}" for name, value in study.share.items())
            print(
                f"{len(bookings)} runs in {out}, {len(left)} to do. Each gets {share}.", flush=True
            )
            if dry_run:
                for booking in bookings:
                    print(f"{'to do' if booking in left else 'done':5}  {booking.trial.name}")
                return 0
            failed = 0
            with closing(run_packed(left, space_of(backend), interrupts.check)) as outcomes:
                for done, (trial, error) in enumerate(outcomes, 1):
                    outcome = f"failed: {error.splitlines()[0]}" if error else "done"
                    print(f"[{done}/{len(left)}] {trial.name}: {outcome}", flush=True)
                    failed += error is not None
        with taking_turns(folder):
            print(write_comparison(load_study(folder), folder, self.reach))
        return failed

    def _plan(
        self, folder: Path, tasks: dict[str, Task], arms: list[Values], backend: Backend
    ) -> Study:
        stored, common = read_study(folder), self.request.as_values()
        device = stored.share["device"] if stored else backend.device
        shapes = {
            f"{folder_name(env)}/{folder_name(label(arm))}": Shape(
                arm, resolve_arm(common | {"env": env}, arm, arms, task, device), task
            )
            for env, task in tasks.items()
            for arm in arms
        }
        share = stored.share if stored else fixed_share(list(shapes.values()), backend)
        entries = {}
        for name, shape in shapes.items():
            asked = {
                k: v
                for k, v in (common | shape.arm).items()
                if k in _PART_OF_STUDY and v not in ("auto", None)
            }
            values = shape.settings.model_dump(exclude={"seed"}) | share | asked
            _check(shape, values, backend)
            entries[name] = Entry(arm=shape.arm, values=values)
        first = common.get("seed", 0)
        seeds = list(range(first, first + self.seeds))
        study = Study(
            varied=list(arms[0]), episodes=self.episodes, share=share, seeds=seeds, entries=entries
        )
        if stored:
            stored.extended(study)
        return study

    def _bookings(self, study: Study, folder: Path, tasks: dict[str, Task]) -> list[Booking]:
        common, bookings = self.request.as_values(), []
        for path, seed, entry in study.runs():
            values: Values = common | entry.arm | entry.values | {"seed": seed, "out": None}
            name = f"{values['env']}, {label(entry.arm)}, seed {seed}"
            trial = Trial(name, str(folder / path), values, self.episodes)
            bookings.append(Booking(trial, planner_for(values, tasks[values["env"]])))
        return bookings

    def _default_out(self) -> Path:
        """The same for the same command, so that running it again continues."""
        varied = (text.partition("=")[0] for text in self.vary)
        return Path("runs", folder_name("-".join(["compare", *self.envs, *varied])))


def _check(shape: Shape, values: Values, backend: Backend) -> None:
    """Refuse now what every run of this arm would refuse later."""
    planner = planner_for(values, shape.task)
    workers, envs = planner.resources.workers, shape.settings.envs
    if "schedule" in shape.arm and workers and envs % workers:
        raise RefusedError(
            f"{workers} workers cannot share {envs} copies evenly, so async batches would differ "
            "from sync ones. Make --envs a multiple of --workers."
        )
    backend.require_room(planner)


def _parse_shard(text: str) -> tuple[int, int]:
    """Shard N of N is shard 0, so that arrays may count from either 0 or 1."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise RefusedError(f"--shard takes I/N with I from 0 to N, such as 2/8, not {text!r}.")
    return int(match[1]) % int(match[2]), int(match[2])
