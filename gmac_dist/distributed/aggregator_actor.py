"""One actor per node that stands between the learner and the node's workers.

It hands the weights on, and merges the workers' results. So the learner's calls and incoming bytes
grow with the nodes, and not with the workers. The learner still owns and replaces the workers.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.placement import Allocation
from gmac_dist.distributed.transport import (
    Delivery,
    Failure,
    Receipt,
    shared,
    unpacked,
)
from gmac_dist.distributed.worker_actor import REPORT_SECONDS, apply_allocation
from gmac_dist.engine.bfloat16 import HalvedMessage
from gmac_dist.engine.merging import Results, merged
from gmac_dist.engine.messages import Weights

Requests = Mapping[int, Any]
"""By worker, what to ask it. None asks for a chunk."""


@ray.remote
class AggregatorActor:
    def __init__(
        self,
        bundle: JobBundle,
        allocation: Allocation,
        pack: bool,
        learner: ActorHandle,
        actor_id: int,
    ) -> None:
        apply_allocation(allocation)
        self._job, self._pack, self._learner, self._id = bundle.open(), pack, learner, actor_id
        self._workers: dict[int, ActorHandle] = {}
        self._finished: asyncio.Queue[tuple[int, Results, Receipt | Failure]] = asyncio.Queue()
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task] = set()  # The event loop would not keep them alive.
        self._progressed: set[int] = set()
        self._held: set[int] = set()  # Workers whose results wait here for those of others.
        self._closing = False

    async def report_for_ever(self) -> None:
        """Passes the workers' reports on to the learner, with its own."""
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            alive, self._progressed = [self._id, *self._progressed, *self._held], set()
            with suppress(RayError):
                self._closing = await self._learner.report.remote(alive)

    async def report(self, actor_ids: list[int]) -> bool:
        self._progressed.update(actor_ids)
        return self._closing

    async def exchange(
        self,
        weights: Weights | HalvedMessage | None,
        requests: Requests,
        newcomers: Mapping[int, ActorHandle],
        count: int,
    ) -> Delivery:
        """Sends the requests, and returns the next `count` results, of these or earlier ones."""
        began = monotonic()
        for actor_id, worker in newcomers.items():
            worker.report_to.remote(ray.get_runtime_context().current_actor)
            self._workers[actor_id] = worker
        local = weights and shared(unpacked(weights))
        for actor_id, request in requests.items():
            self._tasks.add(task := asyncio.create_task(self._call(actor_id, local, request)))
            task.add_done_callback(self._tasks.discard)
        finished = await self._next(count) if count else []
        results = merged(self._job, [result for _, own, _ in finished for result in own])
        outcomes = {actor_id: outcome for actor_id, _, outcome in finished}
        self._held -= outcomes.keys()
        delivery = Delivery.of(self._job, results, outcomes, pack=self._pack)
        return delivery._replace(held=monotonic() - began)

    async def _next(self, count: int) -> list[tuple[int, Results, Receipt | Failure]]:
        async with self._turn:
            return [await self._finished.get() for _ in range(count)]

    async def _call(self, actor_id: int, weights: Any, request: Any) -> None:
        began = monotonic()
        try:
            delivery = await self._workers[actor_id].work.remote(weights, request, False)
        except RayError as error:
            del self._workers[actor_id]
            self._finished.put_nowait((actor_id, [], Failure.of(error)))
        else:
            if delivery is None:  # The run is ending.
                return
            receipt = delivery.outcomes[actor_id]._replace(took=monotonic() - began)
            self._finished.put_nowait((actor_id, delivery.results, receipt))
        self._held.add(actor_id)
