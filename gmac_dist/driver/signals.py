"""Ctrl-C and SIGTERM, turned into a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType

_ECHO_SECONDS = 1.0  # `timeout` and job managers signal both the process and its group.


class AbandonedError(BaseException):
    """Stop waiting for the learner: the last checkpoint will have to do."""


class Interrupts:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.grace = 0.0  # Seconds that a wait may go on after the signal.
        self._received_at = 0.0

    @contextmanager
    def caught(self) -> Iterator[None]:
        """On leaving, a signal takes its usual effect: KeyboardInterrupt, or exit status 143."""
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        except AbandonedError:
            pass
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
        if self.received is signal.SIGINT:
            raise KeyboardInterrupt
        if self.received:
            raise SystemExit(128 + self.received)

    def check(self) -> None:
        if self.received and monotonic() - self._received_at >= self.grace:
            raise AbandonedError

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = signal.Signals(number), monotonic()
        elif monotonic() - self._received_at > _ECHO_SECONDS:
            raise AbandonedError
