"""Starting any job as a new run."""

from collections.abc import Callable
from dataclasses import asdict

from gmac_dist.config import Resources
from gmac_dist.distributed.backends import Backend, open_backend
from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Snapshot
from gmac_dist.errors import RefusedError
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.command import Command
from gmac_dist.run.folder import RunFolder, claim_new_path
from gmac_dist.run.location import Run, run_folder
from gmac_dist.run.logs import require_wandb
from gmac_dist.run.resume_options import kept_resources
from gmac_dist.run.session import Session
from gmac_dist.run.summary import History


def launch(job_on: Callable[[Backend], Job], resources: Resources, command: Command) -> Run:
    """`job_on` takes the backend, as its device and cores are known only once it is open."""
    if resources.out:
        run_folder(resources.out).require_unused()
    if resources.wandb:
        require_wandb()
    with open_backend(resources, command.interrupts.check) as backend:
        backend.place(job := job_on(backend))
        sized = job.for_workers(resources.workers or len(backend.placement.workers))
        if sized is not job:
            backend.place(job := sized)
        snapshot = job.first_snapshot()
        folder = run_folder(resources.out or claim_new_path(job.settings.short_name))
        with folder.locked():
            checkpoint = _begin(folder, job, snapshot, resources)
            return Session(job, backend, folder, checkpoint, command).run()


def _begin(folder: RunFolder, job: Job, snapshot: Snapshot, resources: Resources) -> Checkpoint:
    """Write step 0, so that the run can be loaded and resumed whenever it is stopped."""
    folder.require_unused()  # Another process may have come and gone since the first look.
    try:
        folder.logs.begin(job.metrics)
        history = History(resources=kept_resources(resources), environment=job.identity)
        checkpoint = Checkpoint(snapshot, job.spaces, asdict(history))
        folder.write_checkpoint(checkpoint)
        folder.write_files(job.files())
        folder.write_settings(job.settings)
    except OSError as error:
        raise RefusedError(f"Cannot write in {folder.path}: {error.strerror}.") from None
    return checkpoint
