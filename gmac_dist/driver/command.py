"""What a command brings with it besides its settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from gmac_dist.driver.signals import Interrupts


@dataclass(frozen=True)
class Command:
    began: float = field(default_factory=monotonic)
    quiet: bool = False
    steady_seconds: float = float("inf")  # Stop after this long past warm-up.
    interrupts: Interrupts = field(default_factory=Interrupts)

    @contextmanager
    def running(self) -> Iterator[Self]:
        with self.interrupts.caught():
            yield self
