"""Gets a job, and the user's code behind it, into another process."""

import io
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import dataclass
from inspect import getattr_static
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Self

import ray

from gmac_dist.envs.gym import GymTask
from gmac_dist.envs.lookup import enclosing_run
from gmac_dist.errors import RefusedError
from gmac_dist.training.messages import Job

_MOST_CODE_BYTES = 100 * 2**20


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
                f"{job.task.name} cannot be sent to workers: {error}. Create such objects inside "
                "the function that builds the environment, or use --workers 0."
            ) from error
        if same_machine:
            folders = (Path(folder).resolve() for folder in sys.path)
            return cls(pickled, [str(f) for f in folders if not enclosing_run(f)], b"")
        return cls(pickled, [], _zip(_user_files()) if isinstance(job.task, GymTask) else b"")

    def open(self) -> Job:
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        if self.archive:
            # Actors end by being killed, so the copy goes where Ray keeps its own leftovers.
            node = ray._private.worker.global_worker.node
            folder = tempfile.mkdtemp(dir=node.get_session_dir_path())
            zipfile.ZipFile(io.BytesIO(self.archive)).extractall(folder)
            sys.path.insert(0, folder)
        return ray.cloudpickle.loads(self.job)


def _user_files() -> dict[str, Path]:
    """By path in the archive: the loaded modules that are not installed, and all they import.

    A package is taken whole, data files included.
    """
    origins = {name: getattr_static(m, "__file__", None) for name, m in sys.modules.copy().items()}
    loaded = {
        name: Path(str(file))
        for name, file in origins.items()
        if _is_users(file) and name.partition(".")[0] not in ("gmac_dist", "__mp_main__")
    }
    finder = ModuleFinder([f for f in sys.path if _is_users(f"{Path(f).resolve()}/any.py")])
    for file in loaded.values():
        finder.run_script(str(file))  # Reads it for imports, also those inside functions.
    found = {
        name: Path(file) for name, m in finder.modules.items() if (file := vars(m)["__file__"])
    }

    files = {}
    for name, file in (found | loaded).items():
        place = name.replace(".", "/")
        if name.partition(".")[0] in ("__main__", "gmac_dist"):
            continue
        if file.name != "__init__.py":
            files[f"{place}{''.join(file.suffixes)}"] = file
            continue
        for member in file.parent.rglob("*"):
            inner = member.relative_to(file.parent)
            if member.is_file() and not any(
                p.startswith((".", "__pycache__")) for p in inner.parts
            ):
                files[f"{place}/{inner}"] = member
    return files


def _is_users(file: object) -> bool:
    if not isinstance(file, str) or not file.endswith(".py") or not Path(file).is_absolute():
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _zip(files: dict[str, Path]) -> bytes:
    sizes = {name: file.stat().st_size for name, file in files.items()}
    if sum(sizes.values()) > _MOST_CODE_BYTES:
        raise RefusedError(
            f"Your environment's code and data come to over {_MOST_CODE_BYTES >> 20} MiB, the "
            f"largest file being {max(sizes, key=sizes.__getitem__)}. Install it on every node."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, name)
    return buffer.getvalue()
