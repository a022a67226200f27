"""A run in a bucket. It is read and written through a working copy in the temporary folder."""

import logging
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from time import monotonic

from gmac_dist.config import RunSettings
from gmac_dist.errors import RefusedError, TrainingError
from gmac_dist.locks import locked
from gmac_dist.run.bucket import Bucket, MissingObjectError
from gmac_dist.run.checkpoints import Checkpoint, newest_steps
from gmac_dist.run.files import url_scheme, write_atomically
from gmac_dist.run.folder import RunFolder, is_unused
from gmac_dist.run.lease import CLAIM, Lease, LeaseLostError
from gmac_dist.run.uploads import Uploader, run_files

_IN_USE = ".in-use"

log = logging.getLogger(__name__)


class RemoteFolder(RunFolder):
    """`path` is the working copy, which exists only inside `fetched` and `locked`."""

    def __init__(self, url: Path) -> None:
        self._bucket = Bucket(url)
        self._stem = f"gmac-{zlib.crc32(self._bucket.url.encode()):08x}-"
        super().__init__(Path(tempfile.gettempdir(), self._stem + secrets.token_hex(8)))
        self.location = self._bucket.url

    def full_location(self) -> str:
        return self._bucket.url

    def location_of(self, name: str) -> str:
        return f"{self.location}/{name}"

    def holds_run(self) -> bool:
        return self.config_file.name in self._bucket.listing()

    def require_run(self) -> None:
        if not (self.config_file.exists() or self.holds_run()):
            raise RefusedError(f"There is no run at {self.location}.")

    def require_writable(self) -> None:
        self._bucket.write(probe := f".probe-{self.path.name}", b"")
        self._bucket.delete(probe)

    def runs_within(self) -> list["RemoteFolder"]:
        """The runs at or under this URL."""
        names = map(Path, sorted(self._bucket.listing()))
        inner = [name.parent for name in names if name.name == self.config_file.name]
        if not inner:
            raise RefusedError(f"There is no run in {self.location}.")
        return [RemoteFolder(Path(self.location_of(str(path)))) for path in inner]

    @contextmanager
    def fetched(self, *patterns: str) -> Iterator[None]:
        with self._working_copy():
            self._download(*patterns)
            yield

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        with self._working_copy(), ExitStack() as on_failure:
            began = monotonic()
            (lease := Lease(self._bucket)).acquire()
            self.waited_seconds = monotonic() - began
            on_failure.callback(lease.release)
            self._download("*")
            self._remove_leftovers()
            self._uploader = Uploader(self.path, self._bucket, lease)
            on_failure.pop_all()
            try:
                yield
            except BaseException:
                if failure := self._finish(lease):  # The first error is the one to raise.
                    log.warning(failure)
                raise
            if failure := self._finish(lease):
                raise TrainingError(failure)

    def add_file(self, name: str, content: bytes) -> None:
        self._bucket.write(name, content)

    def mark_unfinished(self) -> None:
        super().mark_unfinished()
        self._uploader.submit()

    def write_settings(self, settings: RunSettings) -> None:
        """It waits, as a later checkpoint must not arrive without the settings that it needs."""
        super().write_settings(settings)
        if not self._uploader.flush():
            raise RefusedError(str(self._uploader.error))

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().write_checkpoint(checkpoint)
        if isinstance(self._uploader.error, LeaseLostError):
            raise TrainingError(f"Training has stopped, as {self.location} has another writer.")
        # A new run goes up in one piece, with its settings.
        if self.config_file.exists():
            self._uploader.submit()

    def _unused(self) -> bool:
        return is_unused({name for name in self._bucket.listing() if not name.startswith(CLAIM)})

    @contextmanager
    def _working_copy(self) -> Iterator[None]:
        try:
            self.path.mkdir(mode=0o700)
        except OSError as error:
            raise RefusedError(f"Cannot create {self.path}: {error.strerror}.") from None
        self._kept = False
        try:
            with locked(self.path / _IN_USE, wait=True):
                yield
        except RefusedError as error:
            error.args = (str(error).replace(str(self.path), self._bucket.url),)
            raise
        finally:
            if not self._kept:
                shutil.rmtree(self.path, ignore_errors=True)

    def _download(self, *patterns: str) -> None:
        """Only a run's own file names are taken, so no object can land outside the copy."""
        (self.path / "checkpoints").mkdir()
        # Against the order of uploading, so that a live run's logs reach its checkpoint.
        for name in reversed(run_files(self._bucket.listing())):
            if any(fnmatch(name, pattern) for pattern in patterns):
                try:
                    write_atomically(self.path / name, self._bucket.read(name))
                except MissingObjectError:
                    if name in self._bucket.listing():
                        raise
                    shutil.rmtree(self.path / "checkpoints")  # A live run has moved on.
                    return self._download(*patterns)
        return None

    def _finish(self, lease: Lease) -> str | None:
        """Makes the last upload. If that fails, it keeps the copy and returns what to say."""
        self._kept = True
        try:
            self._kept = not self._uploader.flush()
        except BaseException:
            log.warning(f"The upload to {self.location} was cut short. {self._set_aside()}")
            raise
        finally:
            self._uploader.stop()
            # After a failure a request may still be under way, so the lease must outlast it.
            (lease.let_expire if self._kept else lease.release)()
        return f"{self._uploader.error} {self._set_aside()}" if self._kept else None

    def _set_aside(self) -> str:
        """Renames the working copy, so that it is never taken for a leftover."""
        path = self.path
        with suppress(OSError):
            path = path.rename(path.with_name(path.name.replace(self._stem, "gmac-unsent-")))
        return f"This process's latest work is only in the local run folder {path}"

    def _remove_leftovers(self) -> None:
        """Removes the copies of this run that killed processes left, unless they got further."""
        steps = newest_steps(self.path / "checkpoints") or 0
        for lock in self.path.parent.glob(f"{self._stem}*/{_IN_USE}"):
            with suppress(OSError):
                if (copy := lock.parent) == self.path or copy.lstat().st_uid != os.getuid():
                    continue
                with locked(lock):
                    if (newest_steps(copy / "checkpoints") or 0) <= steps:
                        shutil.rmtree(copy)
                    else:
                        log.warning(f"{copy} holds a later checkpoint, which was never uploaded.")


@contextmanager
def working_copies(paths: Iterable[Path]) -> Iterator[tuple[list[Path], dict[Path, str]]]:
    """`paths` with copies of the runs under each URL in its place, and each copy's URL."""
    local, urls = [], dict[Path, str]()
    with ExitStack() as stack:
        for path in paths:
            if not url_scheme(path):
                local.append(path)
                continue
            for run in RemoteFolder(path).runs_within():
                if run.full_location() not in urls.values():
                    stack.enter_context(run.fetched("*.yaml", "*.json", "*.csv", "*/step-*"))
                    local.append(run.path)
                    urls[run.path] = run.full_location()
        yield local, urls
