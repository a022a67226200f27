"""The pool of worker actors: it sends them requests, and takes in their results."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from ray.exceptions import RayError

from gmac_dist.config import Resources
from gmac_dist.distributed.aggregator_handle import AggregatorHandle
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.inbox import Arrival, Inbox
from gmac_dist.distributed.placement import Placement
from gmac_dist.distributed.scaler import WorkerScaler
from gmac_dist.distributed.supervisor import Supervisor
from gmac_dist.distributed.transport import Delivery, Failure, WeightSender
from gmac_dist.distributed.worker_handle import Call, WorkerHandle
from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Chunk, Weights
from gmac_dist.engine.metering import Meter


class RayPool(Supervisor):
    def __init__(
        self,
        job: Job,
        bundle: JobBundle,
        generation: int,
        placement: Placement,
        resources: Resources,
        scaler: WorkerScaler | None,
    ) -> None:
        inbox = Inbox(lambda got: got.unpacked(job) if isinstance(got, Delivery) else got)
        super().__init__(job, bundle, generation, placement, resources, scaler, inbox)
        self.meter, self._home = Meter(), placement.learner.node
        self._weights = WeightSender(self._home, self.meter)
        self._results: deque[tuple[int, Any]] = deque()

    @property
    def in_flight(self) -> int:
        working = sum(handle.doing(Call.WORK) for handle in self._handles.values())
        return working + len(self._results)

    def collect(self, workers: Sequence[int], weights: Weights) -> None:
        self._send([(self._handles[worker], None) for worker in workers], weights)

    def ask(self, requests: Mapping[int, Any], weights: Weights) -> None:
        # A replacement does not hold the batch.
        holders = (h for n, h in self._handles.items() if n in requests and h.first_result_at)
        self._send([(handle, requests[handle.number]) for handle in holders], weights)

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        self._replace_hung()
        if not self._results:
            with self.meter.phase("waiting"):
                arrival = self._inbox.take(timeout if self._handles else min(timeout, 0.05))
            if arrival:
                with self.meter.phase("transfer"):
                    self._take(arrival)
        return self._results.popleft() if self._results else None

    def _send(self, requests: Sequence[tuple[WorkerHandle, Any]], weights: Weights) -> None:
        by_node = defaultdict(list)
        for handle, request in requests:
            by_node[handle.allocation.node].append((handle, request))
        with self.meter.phase("transfer"):
            for node, own in by_node.items():
                if aggregator := self._aggregators.get(node):
                    aggregator.send(self._weights.share(weights, node), own)
                    for handle, _ in own:
                        handle.send(Call.WORK, None)
                    continue
                for handle, request in own:
                    arguments = self._weights.share(weights, node), request, node != self._home
                    handle.send(Call.WORK, handle.actor.work.remote(*arguments))

    def _take(self, arrival: Arrival) -> None:
        """Ignores what comes from an actor that has been replaced since."""
        sender: WorkerHandle | AggregatorHandle = arrival.sender
        try:
            answer = arrival.outcome.result()
        except RayError as error:
            answer = Failure.of(error)
        if isinstance(sender, AggregatorHandle):
            if sender is not self._aggregators.get(sender.allocation.node):
                return
            if isinstance(answer, Failure):
                self._lose_aggregator(sender, answer)
                return
            sender.note_delivery(answer)
        elif sender is not self._handles.get(sender.number):
            return
        elif isinstance(answer, Failure):
            self._explain_loss(sender, answer)
        elif not isinstance(answer, Delivery):
            self._note_setup(sender, answer)
        if isinstance(answer, Delivery):
            remote = sender.allocation.node != self._home
            self.meter.add_bytes("payload", answer.size, crosses_network=remote)
            self._take_delivery(answer, arrival.took - answer.held)

    def _take_delivery(self, delivery: Delivery, took: float) -> None:
        handles = {h.actor_id: h for h in self._handles.values() if h.actor_id in delivery.outcomes}
        for actor_id, result in delivery.results:
            if actor_id in handles:
                self._results.append((handles[actor_id].number, result))
            for text in result.notices if isinstance(result, Chunk) else ():
                self._say_once(text)
        for actor_id, handle in handles.items():
            if isinstance(outcome := delivery.outcomes[actor_id], Failure):
                self._explain_loss(handle, outcome)
            else:
                self.meter.add_worker_seconds(handle.note_result(outcome, outcome.took + took))
