"""Gets a job, and the user's code behind it, into another process."""

import io
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from uuid import uuid4

import ray

from gmac_dist.config.names import enclosing_run
from gmac_dist.distributed.ray_private import files_folder
from gmac_dist.distributed.user_code import zip_user_code
from gmac_dist.engine.job import Job
from gmac_dist.errors import RefusedError
from gmac_dist.locks import locked

_MOST_NAMES_SHOWN = 8


@dataclass(frozen=True)
class JobBundle:
    job: bytes  # Unpickled only once the code that it names can be imported.
    folders: Sequence[str] = ()  # To import from, on the driver's own machine.
    archive: bytes = b""  # To import from, on any other.
    name: str = field(default_factory=lambda: f"gmac-files-{uuid4().hex}")

    @classmethod
    def for_this_machine(cls, job: Job) -> Self:
        folders = (Path(folder).resolve() for folder in sys.path)
        return cls(_pickled(job), [str(f) for f in folders if not enclosing_run(f)])

    @classmethod
    def for_cluster(cls, job: Job, include: Sequence[str]) -> Self:
        needed = job.needs.own_code or include
        return cls(_pickled(job), archive=zip_user_code(include) if needed else b"")

    def describe(self) -> str:
        names = sorted(zipfile.ZipFile(io.BytesIO(self.archive)).namelist())
        more = len(names) - _MOST_NAMES_SHOWN
        return (
            f"Sending {len(self.archive) / 1024:,.1f} KiB of your files to each node, until the "
            f"run ends: {', '.join(names[:_MOST_NAMES_SHOWN])}{f' and {more} more' * (more > 0)}. "
            "Data files go only if --include names them."
        )

    def open(self) -> Job:
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        if self.archive:
            sys.path.insert(0, str(self._unpack()))
        return ray.cloudpickle.loads(self.job)

    def _unpack(self) -> Path:
        """Unpacks the user's files, once for all the actors of a node."""
        (folder := files_folder(self.name)).mkdir(mode=0o700, exist_ok=True)
        with locked(folder / "lock", wait=True):
            if not (folder / "files").exists():
                zipfile.ZipFile(io.BytesIO(self.archive)).extractall(folder / "partial")
                (folder / "partial").rename(folder / "files")
        return folder / "files"


def _pickled(job: Job) -> bytes:
    try:
        return ray.cloudpickle.dumps(job)
    except Exception as error:
        raise RefusedError(
            f"Your code cannot be sent to workers: {error}. Create such objects inside "
            "the function that builds the environment or network, or use --workers 0."
        ) from error
