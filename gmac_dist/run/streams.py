"""A run goes on when its terminal or the reader of its pipe has gone."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any, cast


@contextmanager
def lasting_output() -> Iterator[None]:
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # Or the next file to be opened would get its number, and the output.
            _discard(descriptor)
    out, errors = (cast(IO[str], _Lasting(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(errors):
        try:
            yield
        finally:
            out.flush()


class _Lasting:
    """A stream that discards what it cannot deliver."""

    def __init__(self, stream: IO[str] | None) -> None:
        self._stream = stream or open(os.devnull, "w")  # noqa: PTH123, SIM115

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError:
            with suppress(OSError):  # Python flushes once more at exit, and would fail there.
                _discard(self._stream.fileno())


def _discard(descriptor: int) -> None:
    if (null := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)
