"""Gets a job, and the user's code behind it, into another process."""

import io
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import ray

from gmac_dist.config.imports import enclosing_run
from gmac_dist.errors import RefusedError
from gmac_dist.runtime.user_code import zip_user_code
from gmac_dist.training.job import Job


@dataclass(frozen=True)
class Parcel:
    job: bytes  # Unpickled only once the code that it names can be imported.
    folders: list[str]  # To import from, on the driver's own machine.
    archive: bytes  # To import from, on any other.

    @classmethod
    def pack(cls, job: Job, *, same_machine: bool) -> Self:
        try:
            pickled = ray.cloudpickle.dumps(job)
        except Exception as error:
            raise RefusedError(
                f"Your code cannot be sent to workers: {error}. Create such objects inside "
                "the function that builds the environment or network, or use --workers 0."
            ) from error
        if same_machine:
            folders = (Path(folder).resolve() for folder in sys.path)
            return cls(pickled, [str(f) for f in folders if not enclosing_run(f)], b"")
        return cls(pickled, [], zip_user_code() if job.needs.own_code else b"")

    def open(self) -> Job:
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        if self.archive:
            # Actors end by being killed, so the copy goes where Ray keeps its own leftovers.
            node = ray._private.worker.global_worker.node
            folder = tempfile.mkdtemp(dir=node.get_session_dir_path())
            zipfile.ZipFile(io.BytesIO(self.archive)).extractall(folder)
            sys.path.insert(0, folder)
        return ray.cloudpickle.loads(self.job)
