"""A worker in a Ray process of its own."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.nodes import pinned_to
from gmac_dist.distributed.placement import Allocation
from gmac_dist.distributed.transport import Delivery, Receipt, unpacked
from gmac_dist.engine.bfloat16 import HalvedMessage
from gmac_dist.engine.messages import Chunk, Reply, Weights
from gmac_dist.engine.output import LoggedOutput
from gmac_dist.engine.worker import Worker
from gmac_dist.heartbeat import CancelledError, heartbeat
from gmac_dist.machine import keep_freed_memory, usable_cores
from gmac_dist.networks.threads import set_cpu_threads

REPORT_SECONDS = 0.5


class Notices(logging.Handler):
    """Keeps this process's warnings until they are taken."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: list[str] = []
        logging.getLogger("gmac_dist").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())

    def take(self) -> list[str]:
        messages, self._messages = self._messages, []
        return messages


class Reporter:
    """Reports a worker's progress, by its `actor_id`, to the learner or to an aggregator."""

    def __init__(self, listener: ActorHandle, actor_id: int) -> None:
        self.listener, self._actor_id = listener, actor_id
        self._busy_since: float | None = None
        threading.Thread(target=self._report_for_ever, daemon=True).start()

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy_since = monotonic()
        try:
            yield
        finally:
            self._busy_since = None

    def _report_for_ever(self) -> None:
        reported = heartbeat.count
        while True:
            sleep(REPORT_SECONDS)
            since, count = self._busy_since, heartbeat.count
            if since is not None and monotonic() - since >= REPORT_SECONDS:
                with suppress(RayError):
                    progressed = [self._actor_id] * (count != reported)
                    answer: ray.ObjectRef = self.listener.report.remote(progressed)
                    heartbeat.cancelled = ray.get(answer)
            reported = count


def spawn(
    actor_class: Any, role: str, allocation: Allocation, *arguments: Any, **options: Any
) -> ActorHandle:
    """Ray's dashboard lists it by its `role`. A suffix makes the name unique, as Ray demands."""
    options["name"] = f"gmac-{role}-{uuid4().hex[:8]}"
    options |= {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    options |= pinned_to(allocation.node)
    # Reporting every call to the dashboard would add to each round trip.
    return actor_class.options(**options, enable_task_events=False).remote(*arguments)


def apply_allocation(allocation: Allocation) -> int:
    """Fit this process to its allocation, and return its thread count."""
    threads = min(allocation.threads, usable_cores())
    set_cpu_threads(threads)
    keep_freed_memory()
    return threads


@ray.remote
class WorkerActor:
    """Built in `start` rather than `__init__`, so that a failure keeps its type and traceback."""

    def start(
        self,
        bundle: JobBundle,
        allocation: Allocation,
        delay: float,
        learner: ActorHandle,
        actor_id: int,
    ) -> int:
        self._id, self._reporter, self._notices = actor_id, Reporter(learner, actor_id), Notices()
        output, self._job, threads = LoggedOutput(), bundle.open(), apply_allocation(allocation)
        self._worker = Worker(self._job, allocation.device, threads, delay, output)
        return os.getpid()

    def assign(self, env_ids: range, generation: int) -> None:
        with self._reporter.busy(), suppress(CancelledError):
            self._worker.assign(env_ids, generation)

    def report_to(self, aggregator: ActorHandle) -> None:
        self._reporter.listener = aggregator

    def work(self, weights: Weights | HalvedMessage, request: Any, pack: bool) -> Delivery | None:
        """Answers a request, or else collects a chunk. Returns None only if the run is ending."""
        result: Chunk | Reply
        try:
            with self._reporter.busy():
                if request is None:
                    result = self._worker.collect(unpacked(weights))
                    result.notices = self._notices.take()
                else:
                    result = self._worker.answer(unpacked(weights), request)
        except CancelledError:
            return None
        return Delivery.of(
            self._job, [(self._id, result)], {self._id: Receipt.of(result)}, pack=pack
        )

    def close(self) -> str:
        """Returns what its environments have printed since its last chunk."""
        if not hasattr(self, "_worker"):
            return ""
        self._worker.close()
        return self._worker.take_printed()
