"""One run of a study, in a process of its own. `python -m` on this module is that process."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from gmac_dist.config.names import enclosing_run
from gmac_dist.errors import GmacError, refusing
from gmac_dist.locks import locked
from gmac_dist.machine import keep_freed_memory, process_began
from gmac_dist.run.command import Command


@dataclass(frozen=True)
class Trial:
    name: str
    folder: str
    values: dict[str, Any]  # The settings of `gmac train`.
    episodes: int = 0  # To evaluate afterwards.
    steady_seconds: float = float("inf")

    @property
    def log_file(self) -> Path:
        return Path(f"{self.folder}.log")

    @property
    def error_file(self) -> Path:
        return error_file(Path(self.folder))

    def start(self, cores: list[int], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """Starts the process. It saves and stops when its input closes, as when this one dies."""
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        self.error_file.unlink(missing_ok=True)
        with refusing("Your code cannot be sent to another process"):
            pickled = cloudpickle.dumps(self)
        order = json.dumps({"cores": cores, "path": sys.path})
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, order],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | dict(environment),
                start_new_session=True,
            )
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # Its exit status will tell.
            process.stdin.write(pickled)
            process.stdin.flush()
        return process

    def carry_out(self) -> None:
        from gmac_dist.algorithms.train import start_run
        from gmac_dist.config import Request
        from gmac_dist.run.evaluate import stored_evaluation

        request = Request.parse(self.values | {"out": self.folder})
        with Command(process_began(), steady_seconds=self.steady_seconds).running() as command:
            start_run(request, command, resume=True)
        if self.episodes:
            stored_evaluation(
                Path(self.folder), self.episodes, self.values["seed"], request.consent
            )


def error_file(run: Path) -> Path:
    """Why the run failed. It is beside the run folder, which may never have been made."""
    return Path(f"{run}.error")


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main(order: dict[str, Any]) -> int:
    if order["cores"] and sys.platform == "linux":
        os.sched_setaffinity(0, order["cores"])
    sys.path += [p for p in order["path"] if p not in sys.path and not enclosing_run(Path(p))]
    trial = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    keep_freed_memory()
    with locked(trial.log_file, wait=True):  # The process of a killed study may still be saving.
        try:
            trial.carry_out()
        except GmacError as error:
            trial.error_file.write_text(str(error))
            print(f"Error: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(json.loads(sys.argv[1])))
