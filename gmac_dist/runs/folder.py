"""The run folder. Only the driver writes it, and only while it holds the lock."""

import fcntl
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from gmac_dist.config import AnySettings
from gmac_dist.config.file import format_settings, read_settings
from gmac_dist.config.selfplay import RECORDS_FILE
from gmac_dist.errors import RefusedError
from gmac_dist.runs.checkpoints import (
    BEST_FILE,
    Checkpoint,
    checkpoint_name,
    read_best,
    read_checkpoint,
    write_checkpoint,
)
from gmac_dist.runs.files import write_atomically
from gmac_dist.runs.logs import LOG_FILES, Logs

_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        # The environment's own code may change the current folder.
        self._root = path.absolute()
        self.logs = Logs(self._root)
        self.config_file = path / "config.yaml"
        self.report_file = path / "report.html"

    def require_unused(self) -> None:
        if self.config_file.exists():
            raise RefusedError(
                f"{self.path} already holds a run. Continue it with gmac resume, or choose "
                "another --out."
            )
        if self.path.exists() and not (self.path.is_dir() and self._empty()):
            raise RefusedError(
                f"{self.path} exists and is not an empty folder. Choose another --out."
            )

    def require_run(self) -> None:
        if not self.path.is_dir():
            raise RefusedError(f"There is no run folder {self.path}.")
        if not self.config_file.exists():
            raise RefusedError(f"{self.path} has no config.yaml, so it is not a whole run folder.")

    def holds_game(self) -> bool:
        """Whether the run is one of self-play."""
        self.require_run()
        return "game" in self.read_settings()

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """The kernel drops the lock when its process ends, so it is never stale."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            lock = (self._root / _LOCK).open("a")
        except OSError as error:
            raise RefusedError(f"Cannot write in {self.path}: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise RefusedError(f"{self.path} is in use by another process.") from None
            yield

    def read_settings(self) -> dict[str, str]:
        return read_settings(self.config_file)

    def write_settings(self, settings: AnySettings) -> None:
        write_atomically(self._root / self.config_file.name, format_settings(settings).encode())

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_atomically(self._root / name, content)

    def read_checkpoint(self) -> Checkpoint:
        return read_checkpoint(self._root / "checkpoints")

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self._root / "checkpoints", checkpoint)

    def read_best(self) -> Checkpoint:
        return read_best(self._root / "checkpoints")

    def write_best(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self._root / "checkpoints", checkpoint, BEST_FILE)

    def read_summary(self) -> dict[str, Any]:
        """Empty if there is none: a run that was killed has not written one."""
        return self._read_json("summary.json")

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write_json("summary.json", summary)

    def read_evaluation(self, episodes: int) -> dict[str, Any]:
        """Empty unless it is of that many episodes, and of the step at which the run stopped."""
        stored, steps = self._read_json("evaluation.json"), self.read_summary().get("steps")
        return (
            stored
            if stored and (stored["steps"], len(stored["scores"])) == (steps, episodes)
            else {}
        )

    def write_evaluation(self, evaluation: dict[str, Any]) -> None:
        self._write_json("evaluation.json", evaluation)

    def write_report(self, settings: AnySettings, summary: dict[str, Any]) -> None:
        # Imported late, as the plotting libraries would add half a second to every start.
        from gmac_dist.runs.report import render_report

        page = render_report(self._root, settings, summary)
        write_atomically(self._root / self.report_file.name, page.encode())

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self._root / name).read_bytes())
        except (OSError, ValueError):
            return {}

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self._root / name, f"{json.dumps(content, indent=2)}\n".encode())

    def _empty(self) -> bool:
        """Or holding only what a start that was cut short has left: no step, and no settings."""
        names = {entry.name for entry in self.path.iterdir()} - {"lost+found"}
        if _LOCK not in names:
            return not names
        inputs = (self.config_file.name, RECORDS_FILE)
        ours = {_LOCK, "checkpoints", *LOG_FILES, *(f".{name}.partial" for name in inputs), *inputs}
        saved = {file.name for file in self.path.glob("checkpoints/step-*")}
        return names <= ours and saved <= {checkpoint_name(0)}


def claim_new_path(name: str) -> Path:
    """Create a folder under runs/ that no other process has, named after `name` and the time."""
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:80]
    stem = f"{plain}-{time.strftime('%Y%m%d-%H%M%S')}"
    attempts = count(1)
    while True:
        attempt = next(attempts)
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except OSError as error:
            if path.exists():
                continue
            raise RefusedError(f"Cannot create {path}: {error.strerror}. Pass --out.") from None
        return path
