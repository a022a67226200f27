"""What a command has besides its settings: its clock, its callback and its signal handling."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from time import monotonic
from types import FrameType
from typing import Any, Self

from gmac_dist.errors import RefusedError
from gmac_dist.heartbeat import CancelledError, heartbeat
from gmac_dist.run.streams import lasting_output

_ECHO_SECONDS = 1.0  # `timeout` and job managers signal both the process and its group.


_ALWAYS = (signal.SIGINT, signal.SIGTERM)
# A lost terminal, and schedulers' warnings. A caller may ignore these, as nohup does, or use them.
_UNLESS_HANDLED = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class MetricsRow(dict[str, Any]):
    """A row of `metrics.csv`, as a callback gets it."""

    def __init__(self, row: Mapping[str, Any], policy: Callable[[], Any]) -> None:
        super().__init__(row)
        self._policy: Callable[[], Any] | None = policy

    def policy(self) -> Any:
        """A copy of the current `Policy`. Call it within the callback, while training waits."""
        if self._policy is None:
            raise RefusedError("A row gives its policy only while the callback runs.")
        return self._policy()

    def expire(self) -> None:
        self._policy = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, so that a row can be sent to another process."""
        return dict, (dict(self),)


Callback = Callable[[MetricsRow], object]
"""Gets each row of the metrics as it is logged. A true result stops the run."""


class AbandonedError(BaseException):
    """Stops waiting for the learner, and keeps what has already been saved."""


class Interrupts:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.grace = 0.0  # Seconds that a wait may go on after the signal.
        self._received_at = 0.0

    @contextmanager
    def caught(self) -> Iterator[None]:
        """On leaving, a signal takes its usual effect: KeyboardInterrupt, or an exit status."""
        in_main = threading.current_thread() is threading.main_thread()
        unhandled = (n for n in _UNLESS_HANDLED if signal.getsignal(n) is signal.SIG_DFL)
        numbers = (*_ALWAYS, *unhandled) if in_main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            with lasting_output() if in_main else nullcontext():
                yield
        except (AbandonedError, CancelledError):
            if not self.received:
                raise
        finally:
            if self.received:
                heartbeat.cancelled = False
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
            heartbeat.cancelled = True  # For environments in this process.
        elif number in _ALWAYS and monotonic() - self._received_at > _ECHO_SECONDS:
            raise AbandonedError


@dataclass(frozen=True)
class Command:
    began: float = field(default_factory=monotonic)
    quiet: bool = False
    callback: Callback | None = None
    steady_seconds: float = float("inf")  # Stop after this long past warm-up.
    interrupts: Interrupts = field(default_factory=Interrupts)

    @contextmanager
    def running(self) -> Iterator[Self]:
        with self.interrupts.caught():
            yield self
