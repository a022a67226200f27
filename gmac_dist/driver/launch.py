"""Starting any job as a new run."""

from collections.abc import Callable

from gmac_dist.config import Resources
from gmac_dist.driver.command import Command
from gmac_dist.driver.session import Session
from gmac_dist.errors import RefusedError
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runs.run import Run
from gmac_dist.runs.wandb_log import require_wandb
from gmac_dist.runtime.backends import open_backend
from gmac_dist.training.job import Job
from gmac_dist.training.messages import Snapshot


def launch(job_on: Callable[[str], Job], resources: Resources, command: Command) -> Run:
    """`job_on` takes the learner's device, which is known only once a cluster is joined."""
    if resources.out:
        RunFolder(resources.out).require_unused()
    if resources.wandb:
        require_wandb()
    with open_backend(resources, command.interrupts.check) as backend:
        backend.place(job := job_on(backend.device))
        snapshot = job.first_snapshot()
        folder = RunFolder(resources.out or claim_new_path(job.settings.short_name))
        with folder.locked():
            return Session(job, backend, folder, _begin(folder, job, snapshot), command).run()


def _begin(folder: RunFolder, job: Job, snapshot: Snapshot) -> Checkpoint:
    """Write step 0, so that the run can be loaded and resumed whenever it is stopped."""
    folder.require_unused()  # Another process may have come and gone since the first look.
    try:
        folder.logs.begin(job.metrics)
        checkpoint = Checkpoint(snapshot, job.spaces, folder.logs.commit())
        folder.write_checkpoint(checkpoint)
        folder.write_files(job.files())
        folder.write_settings(job.settings)
    except OSError as error:
        raise RefusedError(f"Cannot write in {folder.path}: {error.strerror}.") from None
    return checkpoint
