"""Carrying a stored run on from its newest checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from gmac_dist.config import AnySettings, GameRequest, Request, Resources
from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.settings import RESUMABLE
from gmac_dist.driver.command import Callback, Command
from gmac_dist.driver.saved import Stored, StoredRun
from gmac_dist.driver.saved_game import StoredGame
from gmac_dist.driver.session import Session
from gmac_dist.driver.summary import History
from gmac_dist.errors import RefusedError, suggestion
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runs.run import Run
from gmac_dist.runtime.backends import open_backend
from gmac_dist.training.job import Job
from gmac_dist.training.tally import Tally

log = logging.getLogger(__name__)


def resume(
    path: str | PathLike[str],
    *,
    callback: Callback | None = None,
    quiet: bool = False,
    **changes: Any,
) -> Run:
    """Carry on a run. `changes` are new limits, counted over the whole run, or machine settings.

    Code of your own must be passed again, as `env`, `wrappers`, `network` and `critic`, or be let
    run with `trust=True`.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        return resume_run(Path(path), changes, command)


def resume_run(path: Path, options: dict[str, Any], command: Command) -> Run:
    changes = {name: v for name, v in options.items() if name not in OwnCode.__annotations__}
    for name in changes.keys() - RESUMABLE:
        raise RefusedError(f"A resumed run cannot take {name}.{suggestion(name, RESUMABLE)}")
    with _opened(path, Consent.of(options, options.get("trust", False))) as run:
        # To resume a run that stopped at its time or its score is to want it to go past them.
        lifted = dict.fromkeys(_reached(run, run.settings).keys() - {"steps"} - changes.keys())
        job, resources = run.changed(lifted | changes)
        for name, message in _reached(run, job.settings).items():
            if name in changes:
                raise RefusedError(message)
        for name in lifted:
            log.warning(f"The limit {name} = {getattr(run.settings, name):g} is lifted.")
        return _carry_on(run, job, resources, command)


def repeat_run(request: Request | GameRequest, command: Command) -> Run | None:
    """For a job that is restarted with the command that began it. None if it never began."""
    if (path := request.resources.out) is None:
        raise RefusedError("--resume needs --out, to know which run to carry on.")
    if not RunFolder(path).config_file.exists():
        return None
    with _opened(path, request.consent if isinstance(request, Request) else Consent()) as run:
        if isinstance(run, StoredGame) != isinstance(request, GameRequest):
            raise RefusedError(f"{path} holds another run, on {run.settings.title}.")
        stored, (job, _) = run.settings.model_dump(), run.changed(request.as_values())
        for name, value in job.settings.model_dump().items():
            if value != stored[name] and name not in RESUMABLE:
                raise RefusedError(
                    f"{path} holds another run: its {name} is {stored[name]}, not {value}."
                )
        return _carry_on(run, job, request.resources, command)


@contextmanager
def _opened(path: Path, consent: Consent) -> Iterator[Stored]:
    folder = RunFolder(path)
    is_game = folder.holds_game()
    with folder.locked():
        run = StoredGame.open(path) if is_game else StoredRun.open(path, consent)
        folder.logs.verify(run.checkpoint.log_lengths)
        yield run


def _carry_on(run: Stored, job: Job, resources: Resources, command: Command) -> Run:
    old, new, summary = run.settings, job.settings, run.folder.read_summary()
    # A run that was killed after its last checkpoint has yet to write its summary.
    summarised = summary.get("steps") == run.steps
    if summarised and (reached := _reached(run, new)):
        log.warning(" ".join(reached.values()))
        return Run(run.folder.path, summary)
    with open_backend(resources, command.interrupts.check) as backend:
        backend.place(job)
        if new.steps != old.steps and new.lr_schedule == "linear":
            log.warning(
                f"The learning-rate schedule is {'stretched' if new.steps > old.steps else 'cut'}: "
                f"it now reaches zero at step {new.steps:,} instead of {old.steps:,}."
            )
        if new != old:
            run.folder.write_settings(new)
        return Session(job, backend, run.folder, run.checkpoint, command).run()


def _reached(run: Stored, limits: AnySettings) -> dict[str, str]:
    """The limits that the run has already reached, each with what to tell the user."""
    tally, seconds = (
        Tally(**run.checkpoint.snapshot.state),
        History(**run.checkpoint.history).seconds,
    )
    facts = {
        "steps": tally.steps >= limits.steps and f"taken {tally.steps:,} steps",
        "seconds": limits.seconds and seconds >= limits.seconds and f"taken {seconds:,.0f} s",
        "target_score": tally.reached_target(limits) and f"scored {limits.target_score}",
    }
    return {
        name: f"The run has already {fact}. To go on, raise --{name.replace('_', '-')} past that."
        for name, fact in facts.items()
        if fact
    }
