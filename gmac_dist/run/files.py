"""Writing files so that a crash or a full disk leaves the old content whole."""

import errno
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from gmac_dist.errors import GmacError, RefusedError

CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
LOCK_FILE = ".lock"
RECORDS_FILE = "records.txt"  # A run's copy of the data that it learns from, if it has any.
_RAYS_COPY = "/runtime_resources/working_dir_files/"


class WriteError(GmacError, OSError):
    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


def lasting_path(path: Path) -> Path:
    """Resolves a user's path. It refuses a URL, and avoids folders that Ray will delete."""
    path = path.expanduser()
    if scheme := url_scheme(path):
        rest = "/".join(path.parts[1:])
        shown = "..." if re.search("[@?]", rest) else rest  # It may hold a secret.
        raise RefusedError(
            f"{scheme}://{shown} is a URL, and a local path is needed. Only a single run's folder "
            "can be a URL, and only with s3://."
        )
    # A Ray job runs in a copy of its --working-dir, which Ray deletes.
    return Path.home() / path if is_fleeting(path) and not path.exists() else path


def url_scheme(path: Path) -> str | None:
    """The scheme, if the path was made from a URL. `Path` turns s3://bucket into s3:/bucket."""
    found = re.match(r"([a-z][\w+.-]+):/|(s3):$", str(path), re.IGNORECASE)
    return (found[1] or found[2]).lower() if found and not path.exists() else None


def is_fleeting(path: Path) -> bool:
    return _RAYS_COPY in str(path.absolute())


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # In someone else's run it might be a link.
        with partial.open("xb") as file:
            file.write(content)
        flush_to_disk(partial)
        partial.replace(path)
    except OSError as error:
        raise WriteError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()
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
        (path := lasting_path(path)).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise RefusedError(f"Cannot write in {path}: {error.strerror}.") from None
    return path
