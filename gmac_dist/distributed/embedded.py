"""Runs a job on this machine, in a Ray of its own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import ray

from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.connect import embedded_ray
from gmac_dist.distributed.evaluator_actor import RemoteEvaluator
from gmac_dist.distributed.learner_actor import RemoteLearner
from gmac_dist.distributed.placement import Placement, Planner
from gmac_dist.distributed.this_machine import ThisMachine
from gmac_dist.engine.evaluator import Evaluator
from gmac_dist.engine.job import Job
from gmac_dist.engine.learner import AnyLearner
from gmac_dist.engine.messages import Snapshot
from gmac_dist.machine import usable_cores

_LEAST_OBJECT_STORE = 100 * 2**20


class EmbeddedRay(ThisMachine):
    @contextmanager
    def allocations(self, job: Job, planner: Planner) -> Iterator[tuple[JobBundle, Placement]]:
        placement = planner.on_machine(usable_cores(), self._gpus)
        with embedded_ray(len(placement.workers), self._gpus, _LEAST_OBJECT_STORE):
            yield JobBundle.for_this_machine(job), placement

    def place(self, job: Job, *, degraded: bool = False) -> None:
        super().place(job)
        self._bundle = JobBundle.for_this_machine(job)

    @contextmanager
    def launch(self, snapshot: Snapshot) -> Iterator[AnyLearner]:
        job, workers = self._job, self.placement.workers
        if not ray.is_initialized():
            weights = sum(array.nbytes for array in snapshot.section("model").values())
            store = _LEAST_OBJECT_STORE + job.needs.message_bytes + 6 * len(workers) * weights
            self._stack.enter_context(embedded_ray(1 + len(workers), self._gpus, store))
        with closing(RemoteLearner(self.placement, self._check)) as remote:
            remote.start(self._bundle, self.resources, snapshot, scaler=None)
            yield remote

    def evaluator(self) -> Evaluator:
        return RemoteEvaluator(self._bundle, self.placement, self.resources, self._check)
