"""A lock between processes that ends with its process, also where the kernel offers none."""

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Some Lustre and NFS mounts.
_TOUCH_SECONDS = 10.0
_STALE_SECONDS = 90.0


@contextmanager
def locked(file: Path, *, wait: bool = False) -> Iterator[None]:
    """Raises BlockingIOError if another process holds it, unless told to `wait`."""
    with file.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            by_kernel = True
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            by_kernel = False
        if by_kernel:
            yield
            return
    with _owned(owner_file(file), wait):
        yield


def owner_file(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}-owner")


@contextmanager
def _owned(file: Path, wait: bool) -> Iterator[None]:
    """The file names its owner, who keeps touching it, so that other hosts see that it lives."""
    while not _claim(file):
        if not wait:
            raise BlockingIOError
        time.sleep(0.2)
    released = threading.Event()

    def keep_touching() -> None:
        while not released.wait(_TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(file)

    threading.Thread(target=keep_touching, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        file.unlink(missing_ok=True)


def _claim(file: Path) -> bool:
    with suppress(FileNotFoundError):
        host, _, pid = file.read_text().partition(" ")
        dead = host == socket.gethostname() and pid.isdigit() and not psutil.pid_exists(int(pid))
        if dead or time.time() - file.stat().st_mtime > _STALE_SECONDS:
            file.unlink()
    try:
        with file.open("x") as handle:
            handle.write(f"{socket.gethostname()} {os.getpid()}")
    except FileExistsError:
        return False
    return True
