"""Sends a working copy to its bucket in the background, so that the bucket always holds a run."""

import logging
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import BinaryIO, NamedTuple

from gmac_dist.run.bucket import Bucket
from gmac_dist.run.files import RECORDS_FILE
from gmac_dist.run.lease import Lease, LeaseLostError
from gmac_dist.run.logs import LOG_FILES

_LOGS = "|".join(map(re.escape, LOG_FILES))
_RESULTS = r"summary\.json|evaluation\.json|status\.json|report\.html"
# Each file counts on those above it. Logs may run ahead of the checkpoint, but never behind it,
# and the settings mark a folder as a run.
_ORDER = (
    rf"({_LOGS})\.saved-\d{{1,9}}",
    rf"{_LOGS}|{re.escape(RECORDS_FILE)}",
    r"checkpoints/best\.safetensors",
    r"checkpoints/step-\d{1,30}\.safetensors",
    r"config\.yaml",
    _RESULTS,
)
_RETRY_SECONDS = 3.0
_PATIENCE_SECONDS = 60.0

log = logging.getLogger(__name__)


def run_files(names: Iterable[str]) -> list[str]:
    """Those of `names` that make up a run, in the order to upload them, newest checkpoint first."""
    names = sorted(names, reverse=True)
    return [name for pattern in _ORDER for name in names if re.fullmatch(pattern, name)]


class _Version(NamedTuple):
    inode: int
    modified: int
    size: int


# Files are only appended to or replaced, so an open file and its size keep a moment's content.
_Snapshot = dict[str, tuple[BinaryIO, _Version]]


class Uploader:
    """The folder must begin as a copy of the bucket."""

    def __init__(self, folder: Path, bucket: Bucket, lease: Lease) -> None:
        self._folder, self._bucket, self._lease = folder, bucket, lease
        self._sent: dict[str, _Version | None] = {}
        for name, (file, version) in self._snapshot().items():
            self._sent[name] = version
            file.close()
        self._changed = threading.Condition()
        self._waiting: _Snapshot | None = None
        self._busy = self._stopped = False
        self.error: Exception | None = None
        """Why the latest attempt failed."""
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def submit(self) -> None:
        """Queues the folder as it is now, in place of any state that is still waiting."""
        snapshot = self._snapshot()
        with self._changed:
            _close(self._waiting)
            self._waiting = snapshot
            self._changed.notify_all()

    def flush(self) -> bool:
        """Whether the folder has arrived. It waits for a slow upload, but not for a failing one."""
        self.submit()
        deadline = monotonic() + _PATIENCE_SECONDS
        with self._changed:
            while not self._stopped and (self._busy or self._waiting is not None):
                if self.error and not self._busy and monotonic() > deadline:
                    self.stop()
                self._changed.wait(0.2)
            return not self._stopped

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            _close(self._waiting)
            self._changed.notify_all()

    def _snapshot(self) -> _Snapshot:
        names = (str(path.relative_to(self._folder)) for path in self._folder.rglob("*"))
        snapshot: _Snapshot = {}
        for name in run_files(names):
            status = os.fstat((file := (self._folder / name).open("rb")).fileno())
            snapshot[name] = file, _Version(status.st_ino, status.st_mtime_ns, status.st_size)
        return snapshot

    def _keep_sending(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._waiting is not None)
                if self._stopped or (snapshot := self._waiting) is None:
                    return
                self._waiting, self._busy = None, True
            arrived = self._attempt(snapshot)
            with self._changed:
                if arrived or self._stopped or self._waiting is not None:
                    _close(snapshot)
                else:
                    self._waiting = snapshot
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._stopped or not self.error, _RETRY_SECONDS)

    def _attempt(self, snapshot: _Snapshot) -> bool:
        failing = self.error is not None
        try:
            self._send(snapshot)
        except Exception as error:  # If this thread ended, `flush` would wait for ever.
            self.error = error
            if isinstance(error, LeaseLostError):
                self.stop()
            elif not failing:
                log.warning(f"{error} The run is kept in {self._folder}, and uploads are retried.")
            return False
        if failing and not self._stopped:
            self.error = None
            log.warning(f"Uploads to {self._bucket.url} work again.")
        return True

    def _send(self, snapshot: _Snapshot) -> None:
        gone = [name for name in run_files(self._sent) if name not in snapshot]
        changed = [name for name in snapshot if self._sent.get(name) != snapshot[name][1]]
        # An earlier segment's results go first, and old checkpoints only once new ones are there.
        outdated = [name for name in gone if re.fullmatch(_RESULTS, name)]
        for name in dict.fromkeys([*outdated, *changed, *gone]):
            self._lease.confirm()
            if self._stopped:
                return
            self._sent[name] = None  # A request that fails may still have taken effect.
            if name in snapshot:
                file, version = snapshot[name]
                file.seek(0)
                self._bucket.write(name, file.read(version.size))
                self._sent[name] = version
            else:
                self._bucket.delete(name)
                del self._sent[name]


def _close(snapshot: _Snapshot | None) -> None:
    for file, _ in (snapshot or {}).values():
        file.close()
