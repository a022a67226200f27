"""Writing files so that a crash or a full disk leaves the old content whole."""

import os
import tempfile
from pathlib import Path

from gmac_dist.errors import RefusedError


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # In someone else's run it might be a link.
        with partial.open("xb") as file:
            file.write(content)
        flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def output_folder(path: Path) -> Path:
    """Make the folder, so that a path which cannot be used is refused before any work."""
    try:
        (path := path.expanduser()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise RefusedError(f"Cannot write in {path}: {error.strerror}.") from None
    return path
