"""Where the time and the bytes go, and how much of a GPU is used."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import pynvml
import torch


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, phase: str) -> None:
        """Charge the time since the previous lap to `phase`."""
        now = perf_counter()
        add_up(self._seconds, {phase: now - self._last})
        self._last = now

    def take(self) -> dict[str, float]:
        """The seconds charged to each phase since the last call."""
        seconds, self._seconds = self._seconds, {}
        return seconds


class Costs(NamedTuple):
    learner_seconds: dict[str, float]
    worker_seconds: dict[str, float]
    bytes: dict[str, float]


class Meter:
    """The learner's account of its own time, its workers' time, and the bytes between them."""

    def __init__(self) -> None:
        self.watch = Stopwatch()
        self._worker_seconds: dict[str, float] = {}
        self._bytes: dict[str, float] = {}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time outside any phase counts as learning."""
        self.watch.lap("learning")
        try:
            yield
        finally:
            self.watch.lap(name)

    def add_worker_seconds(self, seconds: Mapping[str, float]) -> None:
        add_up(self._worker_seconds, seconds)

    def add_bytes(self, kind: str, size: int, *, crosses_network: bool) -> None:
        add_up(self._bytes, {kind: size, "network": size * crosses_network})

    def take(self) -> Costs:
        self.watch.lap("learning")
        costs = Costs(self.watch.take(), self._worker_seconds, self._bytes)
        self._worker_seconds, self._bytes = {}, {}
        return costs


def add_up(totals: dict[str, float], amounts: Mapping[str, float]) -> None:
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0.0) + amount


def peak_gpu_memory_mb(device: torch.device) -> float:
    return torch.cuda.max_memory_reserved(device) / 2**20 if device.type == "cuda" else 0.0


def gpu_busy_share(device: torch.device) -> float:
    """The share of the driver's last sampling period in which any process ran a kernel."""
    if device.type != "cuda":
        return 0.0
    try:
        return torch.cuda.utilization(device) / 100
    except (pynvml.NVMLError, RuntimeError):  # A partitioned GPU does not tell.
        return 0.0
