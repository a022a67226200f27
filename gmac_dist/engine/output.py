"""Collects what a worker's environments print, for the driver to keep in the run folder."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import SEEK_END, StringIO
from pathlib import Path
from typing import Any, Protocol, TextIO

_MOST = 2**16  # Characters per chunk.
_RAYS_MARKS = re.compile(r"(?m)^:(task_name|actor_name|job_id):.*\n")


class Output(Protocol):
    def listening(self) -> AbstractContextManager[None]: ...

    def take(self) -> str:
        """What has been printed since the last call."""


class CopiedOutput:
    """For a worker in the user's own process, where what Python prints must also be shown."""

    def __init__(self) -> None:
        self._copy = StringIO()
        with warnings.catch_warnings():  # So that those from before the run are given once more.
            pass

    @contextmanager
    def listening(self) -> Iterator[None]:
        streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = (_Tee(stream, self._copy) for stream in streams)
        try:
            yield
        finally:
            sys.stdout, sys.stderr = streams

    def take(self) -> str:
        text = self._copy.getvalue()
        self._copy.truncate(self._copy.seek(0))
        return _shortened(text)


class _Tee:
    def __init__(self, stream: TextIO, copy: StringIO) -> None:
        self._stream, self._copy = stream, copy

    def write(self, text: str) -> int:
        if self._copy.tell() <= _MOST:
            self._copy.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class LoggedOutput:
    """For a Ray process, whose output goes to log files. They hold compiled code's too."""

    def __init__(self) -> None:
        paths = dict.fromkeys(Path(f"/proc/self/fd/{number}").resolve() for number in (1, 2))
        self._files = [path.open("rb", buffering=0) for path in paths if path.is_file()]
        self.take()

    def listening(self) -> AbstractContextManager[None]:
        return nullcontext()

    def take(self) -> str:
        with suppress(ValueError):  # The environment may have closed it.
            sys.stdout.flush()
        text = ""
        for file in self._files:
            if content := file.read(_MOST + 1):
                text += _shortened(content.decode(errors="replace"))
                if len(content) > _MOST:
                    file.seek(0, SEEK_END)
        return _RAYS_MARKS.sub("", text)


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST else f"{text[:_MOST]}\n(More is left out.)\n"
