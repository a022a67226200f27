"""Starting a new run."""

from os import PathLike
from typing import Any

from gmac_dist.config import Request
from gmac_dist.driver.command import Callback, Command
from gmac_dist.driver.jobs import job_for, task_for
from gmac_dist.driver.resume import repeat_run
from gmac_dist.driver.session import Session
from gmac_dist.envs.gym import Factory
from gmac_dist.errors import RefusedError
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runs.run import Run
from gmac_dist.runs.wandb_log import require_wandb
from gmac_dist.runtime.backends import open_backend
from gmac_dist.training.messages import Job, Snapshot
from gmac_dist.training.state import initial_snapshot


def train(
    env: str | Factory | None = None,
    *,
    config: str | PathLike[str] | None = None,
    trust: bool = False,
    resume: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train on an Atari game, a Gymnasium id, or the environments that a function builds.

    `settings` are the flags of `gmac train`, with underscores. `wrappers`, `network` and `critic`
    also take objects. They win over the YAML file `config`, whose own code runs only on `trust`.
    With `resume`, a run of these settings in `out` is carried on rather than refused.

    `callback` gets each row of the metrics, about once a second, and stops the run by returning
    True. Ctrl-C saves the run, and then raises KeyboardInterrupt.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        request = Request.parse(settings | {"env": env}, config, trust=trust)
        return start_run(request, command, resume=resume)


def start_run(request: Request, command: Command, *, resume: bool) -> Run:
    out = request.resources.out
    if resume and out is None:
        raise RefusedError("--resume needs --out, to know which run to carry on.")
    if out and resume and RunFolder(out).config_file.exists():
        return repeat_run(out, request, command)
    task = task_for(request)
    job_for(request, task, "cpu")  # Refuses senseless combinations before a cluster is joined.
    if out:
        RunFolder(out).require_unused()
    if request.resources.wandb:
        require_wandb()

    with open_backend(request.resources, command.interrupts.check) as backend:
        job = job_for(request, task, backend.device)
        request.announce_adjustments(job.settings)
        backend.place(job)
        snapshot = initial_snapshot(job)
        name = f"{job.settings.env}-{job.settings.algo}-{job.settings.critic}"
        folder = RunFolder(out or claim_new_path(name))
        with folder.locked():
            return Session(job, backend, folder, _begin(folder, job, snapshot), command).run()


def _begin(folder: RunFolder, job: Job, snapshot: Snapshot) -> Checkpoint:
    """Write step 0, so that the run can be loaded and resumed whenever it is stopped."""
    folder.require_unused()  # Another process may have come and gone since the first look.
    try:
        folder.logs.begin()
        checkpoint = Checkpoint(snapshot, job.task.spaces, folder.logs.commit())
        folder.write_checkpoint(checkpoint)
        folder.write_settings(job.settings)
    except OSError as error:
        raise RefusedError(f"Cannot write in {folder.path}: {error.strerror}.") from None
    return checkpoint
