"""Checkpoints: safetensors files with JSON metadata, so loading one never runs code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gmac_dist.engine.messages import Snapshot
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError
from gmac_dist.run.files import write_atomically

FORMAT = 2
BEST_FILE = "best.safetensors"
_KEPT = 2


@dataclass(frozen=True)
class Checkpoint:
    snapshot: Snapshot
    spaces: Spaces
    history: dict[str, Any] = field(default_factory=dict)  # The driver's own counters.


def checkpoint_name(steps: int) -> str:
    return f"step-{steps:012}.safetensors"


def write_checkpoint(folder: Path, checkpoint: Checkpoint, name: str | None = None) -> None:
    arrays, state = checkpoint.snapshot
    content = json.dumps(
        {
            "state": state,
            "spaces": checkpoint.spaces.to_json(),
            "history": checkpoint.history,
        }
    )
    metadata = {"format": str(FORMAT), "content": content, "crc32": _checksum(arrays, content)}
    folder.mkdir(exist_ok=True)
    write_atomically(folder / (name or checkpoint_name(state["steps"])), save(arrays, metadata))
    for old in _listed(folder)[:-_KEPT]:
        old.unlink()
    for leftover in folder.glob(".*.partial"):
        leftover.unlink()


def read_checkpoint(folder: Path) -> Checkpoint:
    """Reads the newest checkpoint."""
    if not (files := _listed(folder)):
        raise RefusedError(f"{folder} holds no checkpoint.")
    fallback = f" Move it away to go back to {files[-2].name}." if len(files) > 1 else ""
    return _read(files[-1], fallback)


def newest_steps(folder: Path) -> int | None:
    """The steps of the newest checkpoint, going by the files' names."""
    numbers = (file.stem.removeprefix("step-") for file in _listed(folder))
    return max((int(number) for number in numbers if number.isdigit()), default=None)


def read_best(folder: Path) -> Checkpoint:
    if not (folder / BEST_FILE).exists():
        raise RefusedError(
            f"{folder} holds no best checkpoint. A run has one once 20 episodes have ended, and "
            "one in every environment, or if it evaluates, after its first evaluation. "
            "In self-play only the search's test games count."
        )
    return _read(folder / BEST_FILE, "")


def _read(path: Path, advice: str) -> Checkpoint:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format"])) > FORMAT:
                raise RefusedError(
                    f"{path} has format {version}, and this gmac-dist reads up to {FORMAT}. "
                    "Upgrade gmac-dist."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(arrays, metadata["content"]):
            raise ValueError("its checksum does not match")
        content = json.loads(metadata["content"])
        snapshot, spaces = Snapshot(arrays, content["state"]), Spaces.from_json(content["spaces"])
        return Checkpoint(snapshot, spaces, content["history"])
    except RefusedError:
        raise
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise RefusedError(f"The checkpoint {path} is damaged: {error}.{advice}") from None


def _listed(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), key=lambda file: (len(file.name), file.name))


def _checksum(arrays: Mapping[str, np.ndarray], content: str) -> str:
    checksum = zlib.crc32(content.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"
