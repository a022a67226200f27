"""The learner's end of the aggregators: which nodes have one, and the calls that are open."""

from collections import Counter
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

import ray
from ray import ObjectRef

from gmac_dist.distributed.aggregator_actor import AggregatorActor
from gmac_dist.distributed.inbox import Inbox
from gmac_dist.distributed.placement import Allocation, merged_workers
from gmac_dist.distributed.transport import Delivery
from gmac_dist.distributed.worker_actor import spawn
from gmac_dist.distributed.worker_handle import SECONDS_TO_START, WorkerHandle
from gmac_dist.engine.schedules import ScheduleOptions

_LEAST_PATIENCE = 10.0  # Seconds.


class AggregatorHandle:
    """It keeps enough calls open to bring back every result."""

    def __init__(
        self, worker: Allocation, bundle: ObjectRef, pack: bool, inbox: Inbox, actor_id: int
    ) -> None:
        """It runs on the node of `worker`, and reserves nothing there."""
        self.allocation = Allocation("cpu", 1, node=worker.node, host=worker.host)
        self.actor_id, self._inbox = actor_id, inbox
        self._heard_at, self._started = monotonic(), False
        self.failures = 0  # Of its predecessors in a row, without a result in between.
        self.group = 1  # Results in one delivery.
        self._known: set[int] = set()
        self._unclaimed = self._open = 0
        learner = ray.get_runtime_context().current_actor
        arguments = bundle, self.allocation, pack, learner, actor_id
        self.actor: Any = spawn(AggregatorActor, "aggregator", self.allocation, *arguments)
        self.actor.report_for_ever.remote()

    def send(self, weights: Any, requests: list[tuple[WorkerHandle, Any]]) -> None:
        newcomers = {h.actor_id: h.actor for h, _ in requests if h.actor_id not in self._known}
        self._known |= newcomers.keys()
        if not self._open:
            self._heard_at = monotonic()
        self._unclaimed += len(requests)
        by_id = {handle.actor_id: request for handle, request in requests}
        self._exchange(weights, by_id, newcomers, self._claim())
        self._claim_the_rest()

    def note_delivery(self, delivery: Delivery) -> None:
        self._open -= bool(delivery.outcomes)
        self.failures = 0
        self.note_progress()
        self._claim_the_rest()

    def note_progress(self) -> None:
        self._heard_at, self._started = monotonic(), True

    @property
    def silence(self) -> float:
        """Seconds for which it has owed a delivery and not been heard."""
        return monotonic() - self._heard_at if self._open else 0.0

    def is_hung(self, timeout: float) -> bool:
        return self.silence > max(timeout, _LEAST_PATIENCE if self._started else SECONDS_TO_START)

    def _claim(self) -> int:
        """A smaller rest waits to be filled up, unless no other call is open."""
        if self._unclaimed < self.group and self._open:
            return 0
        count = min(self.group, self._unclaimed)
        self._unclaimed, self._open = self._unclaimed - count, self._open + bool(count)
        return count

    def _claim_the_rest(self) -> None:
        while count := self._claim():
            self._exchange(None, {}, {}, count)

    def _exchange(self, *arguments: Any) -> None:
        self._inbox.expect(self, self.actor.exchange.remote(*arguments))


class Aggregators(dict[str | None, AggregatorHandle]):
    """By node."""

    def __init__(
        self,
        schedule: ScheduleOptions,
        home: str | None,
        bundle: ObjectRef,
        inbox: Inbox,
        actor_ids: Iterator[int],
    ) -> None:
        self._schedule, self._home, self._bundle = schedule, home, bundle
        self._inbox, self._actor_ids = inbox, actor_ids

    def cover(self, workers: Sequence[Allocation]) -> None:
        """Starts one on each node whose workers' results are worth merging."""
        counts = Counter(worker.node for worker in workers)
        for node, worker in {worker.node: worker for worker in workers}.items():
            remote = node != self._home
            group = merged_workers(self._schedule, counts[node], len(workers), remote=remote)
            if node not in self and group > 1:
                arguments = self._bundle, remote, self._inbox, next(self._actor_ids)
                self[node] = AggregatorHandle(worker, *arguments)
            if node in self:
                self[node].group = self._schedule.group_size(counts[node], len(workers))
