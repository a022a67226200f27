"""Fetches and unpacks the results of remote calls in the background, while the learner trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray import ObjectRef

_MOST_THREADS = 100_000  # Each call in flight needs one, and the executor reuses idle ones.


class Arrival(NamedTuple):
    sender: Any
    outcome: Future  # Its result is the unpacked one. It raises what `ray.get` raised.
    took: float  # Seconds since the call.


class Inbox:
    def __init__(self, unpack: Callable[[Any], Any]) -> None:
        self._unpack = unpack
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "inbox")
        self._arrivals: SimpleQueue[Arrival] = SimpleQueue()

    def expect(self, sender: Any, ref: ObjectRef) -> None:
        began = monotonic()
        fetched = self._threads.submit(lambda: self._unpack(ray.get(ref)))
        fetched.add_done_callback(
            lambda outcome: self._arrivals.put(Arrival(sender, outcome, monotonic() - began))
        )

    def take(self, timeout: float) -> Arrival | None:
        """The oldest arrival, so that no worker starves."""
        with suppress(Empty):
            return self._arrivals.get(timeout=timeout)
        return None
