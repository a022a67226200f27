"""What a command brings with it besides its settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

from gmac_dist.driver.signals import Interrupts

Callback = Callable[[Mapping[str, Any]], object]
"""Gets each row of the metrics as it is logged. A true result stops the run."""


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
