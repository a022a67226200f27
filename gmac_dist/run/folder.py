"""The run folder. Only the driver writes it, and only while it holds the lock."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from gmac_dist.config import RunSettings
from gmac_dist.config.file import format_settings, read_settings
from gmac_dist.errors import RefusedError
from gmac_dist.locks import locked, owner_file
from gmac_dist.run.checkpoints import (
    BEST_FILE,
    Checkpoint,
    checkpoint_name,
    newest_steps,
    read_best,
    read_checkpoint,
    write_checkpoint,
)
from gmac_dist.run.files import (
    LOCK_FILE,
    RECORDS_FILE,
    is_fleeting,
    lasting_path,
    output_folder,
    write_atomically,
)
from gmac_dist.run.logs import LOG_FILES, Logs

LIVE_FILE = "status.json"
LIMITS = ("steps", "seconds", "target_score", "callback")
"""What a finished run was stopped by."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = lasting_path(path)
        self.location: Path | str = path
        """Where the user knows the run to be: its path, or its URL."""
        self.waited_seconds = 0.0
        """For a killed driver's lock to run out, which is not the run's own time."""
        # The environment's own code may change the current folder.
        self._root = path.absolute()
        self.logs = Logs(self._root)
        self.config_file = path / "config.yaml"
        self.report_file = path / "report.html"

    def full_location(self) -> Path | str:
        return self._root

    def location_of(self, name: str) -> Path | str:
        return self.path / name

    def holds_run(self) -> bool:
        return self.config_file.exists()

    def require_unused(self) -> None:
        if self.holds_run():
            raise RefusedError(
                f"{self.location} already holds a run. Continue it with gmac resume, or choose "
                "another --out."
            )
        if not self._unused():
            raise RefusedError(
                f"{self.location} exists and is not an empty folder. Choose another --out."
            )

    def require_run(self) -> None:
        if not self.path.is_dir():
            raise RefusedError(f"There is no run folder {self.path}.")
        if not self.config_file.exists():
            raise RefusedError(f"{self.path} has no config.yaml, so it is not a whole run folder.")

    def require_writable(self) -> None:
        output_folder(self.path)

    @contextmanager
    def fetched(self, *patterns: str) -> Iterator[None]:
        """While it lasts, the files that match can be read, wherever the run is kept."""
        yield

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        if is_fleeting(self.path):
            raise RefusedError(
                f"{self.path} lies in a Ray job's copy of its --working-dir, which Ray deletes. "
                "Give the full path of a lasting folder."
            )
        with ExitStack() as stack:
            try:
                self._root.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self._root / LOCK_FILE, wait=wait))
            except BlockingIOError:
                raise RefusedError(f"{self.path} is in use by another process.") from None
            except OSError as error:
                raise RefusedError(f"Cannot write in {self.path}: {error.strerror}.") from None
            yield

    def mark_unfinished(self) -> None:
        """Removes the files that describe the previous segment, as a new one begins."""
        for name in ("summary.json", "evaluation.json", self.report_file.name):
            (self._root / name).unlink(missing_ok=True)

    def read_settings(self) -> dict[str, str]:
        return read_settings(self.config_file)

    def write_settings(self, settings: RunSettings) -> None:
        write_atomically(self._root / self.config_file.name, format_settings(settings).encode())

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_atomically(self._root / name, content)

    def add_file(self, name: str, content: bytes) -> None:
        """Adds a file that training does not touch, and so needs no lock."""
        self.write_files({name: content})

    def read_checkpoint(self) -> Checkpoint:
        return read_checkpoint(self._root / "checkpoints")

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self._root / "checkpoints", checkpoint)

    def read_best(self) -> Checkpoint:
        return read_best(self._root / "checkpoints")

    def write_best(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self._root / "checkpoints", checkpoint, BEST_FILE)

    def read_summary(self) -> dict[str, Any]:
        """The summary. It is empty for a run that is going on, or was killed."""
        summary, newest = self._read_json("summary.json"), newest_steps(self._root / "checkpoints")
        return summary if (newest or 0) <= summary.get("steps", 0) else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Removes the report so far, so that a kill before the final one leaves none."""
        (self._root / self.report_file.name).unlink(missing_ok=True)
        self._write_json("summary.json", summary)
        (self._root / LIVE_FILE).unlink(missing_ok=True)

    def read_live(self) -> dict[str, Any]:
        """The summary so far of a run that is going on, or that was killed."""
        return self._read_json(LIVE_FILE)

    def write_live(self, summary: dict[str, Any]) -> None:
        self._write_json(LIVE_FILE, summary)

    def has_evaluation(self) -> bool:
        return bool(self._read_json("evaluation.json"))

    def read_evaluation(self, episodes: int, seed: int) -> dict[str, Any]:
        """The stored evaluation, if it is of these episodes and of the final step. Else empty."""
        stored, steps = self._read_json("evaluation.json"), self.read_summary().get("steps")
        found = stored.get("steps"), len(stored.get("scores", ())), stored.get("seed")
        return stored if found == (steps, episodes, seed) else {}

    def write_evaluation(self, evaluation: dict[str, Any]) -> None:
        self._write_json("evaluation.json", evaluation)

    def write_report(self, settings: RunSettings, summary: dict[str, Any]) -> None:
        # Imported late, as the plotting libraries would add half a second to every start.
        from gmac_dist.run.report import render_report

        page = render_report(self._root, settings, summary)
        write_atomically(self._root / self.report_file.name, page.encode())

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self._root / name).read_bytes())
        except (OSError, ValueError):
            return {}

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self._root / name, f"{json.dumps(content, indent=2)}\n".encode())

    def _unused(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        entries = (*self.path.iterdir(), *self.path.glob("checkpoints/step-*"))
        return is_unused({str(entry.relative_to(self.path)) for entry in entries})


def is_unused(names: set[str]) -> bool:
    """Whether a folder with these entries is empty, or holds only the remains of a start."""
    names = names - {"lost+found", owner_file(Path(LOCK_FILE)).name}
    if LOCK_FILE not in names:
        return not names
    files = ("config.yaml", RECORDS_FILE, *LOG_FILES)
    ours = {LOCK_FILE, "checkpoints", f"checkpoints/{checkpoint_name(0)}", *files}
    return names <= ours | {f".{name}.partial" for name in files}


def claim_new_path(name: str) -> Path:
    """Create a folder under runs/ that no other process has, named after `name` and the time."""
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:80]
    stem = f"{plain}-{time.strftime('%Y%m%d-%H%M%S')}"
    attempts = count(1)
    while True:
        attempt = next(attempts)
        path = lasting_path(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
        try:
            path.mkdir(parents=True)
        except OSError as error:
            if path.exists():
                continue
            raise RefusedError(f"Cannot create {path}: {error.strerror}. Pass --out.") from None
        return path


def study_folder(out: Path | None, name: str) -> Path:
    if out:
        RunFolder(out).require_unused()
    return output_folder(out or claim_new_path(name))
