"""Progress reports from the collector in this process, and a way to cancel it."""

from collections.abc import Callable

Check = Callable[[], None]
"""Called during every wait. It raises when the user wants to stop."""


class CancelledError(BaseException):
    """The run is ending. Not an Exception, so that no handler of the user's swallows it."""


class Heartbeat:
    """Collectors call `beat` after each small piece of work, such as one environment step."""

    def __init__(self) -> None:
        self.count, self.cancelled = 0, False

    def beat(self) -> None:
        self.count += 1
        if self.cancelled:
            raise CancelledError


heartbeat = Heartbeat()
