"""Resumes a stored run from its newest checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol

from gmac_dist.config import Resources, RunSettings
from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.settings import RESUMABLE
from gmac_dist.distributed.backends import open_backend
from gmac_dist.engine.job import Job
from gmac_dist.engine.tally import Tally
from gmac_dist.errors import RefusedError, suggestion
from gmac_dist.run.command import Callback, Command
from gmac_dist.run.folder import LIMITS, RunFolder
from gmac_dist.run.location import Run, run_folder
from gmac_dist.run.resume_options import with_kept
from gmac_dist.run.session import Session
from gmac_dist.run.stored import Stored, kind_of
from gmac_dist.run.summary import History

log = logging.getLogger(__name__)


class AnyRequest(Protocol):
    """What the user asked of any kind of job."""

    subject: ClassVar[str]  # The setting that names what is played.

    @property
    def resources(self) -> Resources: ...

    @property
    def consent(self) -> Consent: ...

    def as_values(self) -> dict[str, Any]: ...


def resume(
    path: str | PathLike[str],
    *,
    callback: Callback | None = None,
    quiet: bool = False,
    **changes: Any,
) -> Run:
    """Continues the run at `path` from its newest checkpoint, and returns the finished `Run`.

    `changes` are new limits, such as `steps`, or machine settings, such as `workers`. Limits count
    over the whole run. `callback` and `quiet` are as for `train`.

    If the run used your own code, pass it again as `env`, `wrappers`, `network`, `critic` or
    `algo`, or pass `trust=True` to import the code that the run names.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        return resume_run(Path(path), changes, command)


def resume_run(path: Path, options: dict[str, Any], command: Command) -> Run:
    changes = {name: v for name, v in options.items() if name not in OwnCode.__annotations__}
    for name in changes.keys() - RESUMABLE:
        raise RefusedError(f"A resumed run cannot take {name}.{suggestion(name, RESUMABLE)}")
    with _opened(run_folder(path), Consent.of(options, options.get("trust", False))) as run:
        # Whoever resumes a run that stopped at its time or score limit wants to go past it.
        lifted = dict.fromkeys(_reached(run, run.settings).keys() - {"steps"} - changes.keys())
        job, resources = run.changed(with_kept(_kept(run), lifted | changes))
        for name, message in _reached(run, job.settings).items():
            if name in changes:
                raise RefusedError(message)
        for name in lifted:
            log.warning(f"The limit {name} = {getattr(run.settings, name):g} is lifted.")
        return _carry_on(run, job, resources, command)


def repeat_run(request: AnyRequest, command: Command) -> Run | None:
    """Handles `--resume`, for a job restarted with its first command. None if it never began."""
    if (path := request.resources.out) is None:
        raise RefusedError("--resume needs --out, to know which run to carry on.")
    if not (folder := run_folder(path)).holds_run():
        return None
    with _opened(folder, request.consent) as run:
        if request.subject not in run.settings_type.model_fields:
            raise RefusedError(f"{folder.location} holds another run, on {run.settings.title}.")
        stored, changes = run.settings.model_dump(), with_kept(_kept(run), request.as_values())
        if changes.get("batch", 0) is None:
            del changes["batch"]  # It has been resolved.
        job, resources = run.changed(changes)
        for name, value in job.settings.model_dump().items():
            if value != stored[name] and name not in RESUMABLE:
                raise RefusedError(
                    f"{folder.location} holds another run: its {name} is {stored[name]}, "
                    f"not {value}."
                )
        return _carry_on(run, job, resources, command)


@contextmanager
def _opened(folder: RunFolder, consent: Consent) -> Iterator[Stored]:
    folder.require_run()
    with folder.locked():
        yield kind_of(folder).read(folder, consent)


def _kept(run: Stored) -> dict[str, Any]:
    """Format 1 kept no machine settings, but its summary tells of a precision that was chosen."""
    if "resources" in run.checkpoint.history:
        return run.checkpoint.history["resources"]
    exact = run.folder.read_summary().get("hardware", {}).get("precision") == "float32"
    return {"precision": "float32"} if exact else {}


def _carry_on(run: Stored, job: Job, resources: Resources, command: Command) -> Run:
    old, new, summary = run.settings, job.settings, run.folder.read_summary()
    # A run that was stopped at the last moment has yet to write that it has finished.
    finished = summary.get("stopped_by") in LIMITS and run.folder.report_file.exists()
    summarised = finished and summary["steps"] == run.steps
    if summarised and (reached := _reached(run, new)):
        log.warning(" ".join(reached.values()))
        return Run(run.folder.location, summary)
    with open_backend(resources, command.interrupts.check) as backend:
        backend.place(job)
        if new.steps != old.steps and new.lr_schedule == "linear":
            log.warning(
                f"The learning-rate schedule is {'stretched' if new.steps > old.steps else 'cut'}: "
                f"it now reaches zero at step {new.steps:,} instead of {old.steps:,}."
            )
        if new != old:
            run.folder.mark_unfinished()
            run.folder.write_settings(new)
        return Session(job, backend, run.folder, run.checkpoint, command).run()


def _reached(run: Stored, limits: RunSettings) -> dict[str, str]:
    """The limits that the run has already reached, each with what to tell the user."""
    tally = Tally(**run.checkpoint.snapshot.state)
    history = History(**run.checkpoint.history)
    seconds, reached = history.seconds, tally.reached_target(limits, history.eval_score)
    facts = {
        "steps": tally.steps >= limits.steps and f"taken {tally.steps:,} steps",
        "seconds": limits.seconds and seconds >= limits.seconds and f"taken {seconds:,.0f} s",
        "target_score": reached and f"scored {limits.target_score}",
    }
    return {
        name: f"The run has already {fact}. To go on, raise --{name.replace('_', '-')} past that."
        for name, fact in facts.items()
        if fact
    }
