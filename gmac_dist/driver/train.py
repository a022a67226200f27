"""Starting a new run."""

from os import PathLike
from typing import Any

from gmac_dist.config import Request
from gmac_dist.driver.command import Command
from gmac_dist.driver.jobs import job_for
from gmac_dist.driver.resume import repeat_run
from gmac_dist.driver.session import Run, Session
from gmac_dist.envs.gym import Factory
from gmac_dist.envs.lookup import find_task, name_of
from gmac_dist.errors import RefusedError
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runtime.backends import open_backend
from gmac_dist.training.messages import Job
from gmac_dist.training.state import initial_snapshot


def train(
    env: str | Factory | None = None,
    *,
    config: str | PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train on an Atari game, a Gymnasium id, or the environments that a function builds.

    `settings` are the flags of `gmac train`, with underscores. They win over the YAML file
    `config`. With `resume`, a run of these settings in `out` is carried on rather than refused.
    Ctrl-C saves the run, and then raises KeyboardInterrupt.
    """
    with Command(quiet=quiet).running() as command:
        named = {} if env is None else {"env": name_of(env)}
        return start_run(Request.parse(settings | named, config), env, command, resume=resume)


def start_run(
    request: Request, env: str | Factory | None, command: Command, *, resume: bool
) -> Run:
    """`env` is what the caller named; without it, the request's came from a file."""
    out = request.resources.out
    if resume and out is None:
        raise RefusedError("--resume needs --out, to know which run to carry on.")
    if out and resume and RunFolder(out).config_file.exists():
        return repeat_run(out, request, env, command)
    task = find_task(env or request.given["env"], trusted=env is not None)
    job_for(request, task, "cpu")  # Refuses senseless combinations before a cluster is joined.
    if out:
        RunFolder(out).require_unused()

    with open_backend(request.resources, command.interrupts.check) as backend:
        job = job_for(request, task, backend.device)
        request.announce_adjustments(job.settings)
        backend.place(job)
        name = f"{job.settings.env}-{job.settings.algo}-{job.settings.critic}"
        folder = RunFolder(out or claim_new_path(name))
        with folder.locked():
            return Session(job, backend, folder, _begin(folder, job), command).run()


def _begin(folder: RunFolder, job: Job) -> Checkpoint:
    """Write step 0, so that the run can be loaded and resumed whenever it is stopped."""
    folder.require_unused()  # Another process may have come and gone since the first look.
    snapshot = initial_snapshot(job)
    try:
        folder.logs.begin()
        checkpoint = Checkpoint(snapshot, job.task.spaces, folder.logs.commit())
        folder.write_checkpoint(checkpoint)
        folder.write_settings(job.settings)
    except OSError as error:
        raise RefusedError(f"Cannot write in {folder.path}: {error.strerror}.") from None
    return checkpoint
