"""Runs a job on this machine: in an embedded Ray, or without workers in this very process."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import psutil
import ray
import torch

from gmac_dist.agent.network import torch_threads
from gmac_dist.config import Resources
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.runtime import probe
from gmac_dist.runtime.connect import embedded_ray
from gmac_dist.runtime.learner_actor import Check, RemoteLearner
from gmac_dist.runtime.nodes import NodeReport
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Node, Placement, Planner
from gmac_dist.training.job import Job
from gmac_dist.training.learner import Learner
from gmac_dist.training.messages import Snapshot
from gmac_dist.training.pool import LocalPool

_LEAST_OBJECT_STORE = 100 * 2**20
_TORCH_BYTES = 150 * 2**20  # At least, in each process.
log = logging.getLogger(__name__)


class ThisMachine:
    queued_seconds = 0.0

    def __init__(self, resources: Resources, check: Check, stack: ExitStack) -> None:
        self.resources, self._check, self._stack = resources, check, stack
        self._gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        self._require_gpu(resources)
        self.device = "cuda" if self._gpus and resources.device != "cpu" else "cpu"

    def report(self) -> list[NodeReport]:
        node = Node("", "localhost", usable_cores(), self._gpus)
        return [NodeReport(node, node, probe.inspect_node())]

    def require_room(self, planner: Planner) -> None:
        self._require_gpu(planner.resources)

    @contextmanager
    def seats(self, job: Job, planner: Planner) -> Iterator[tuple[Parcel, Placement]]:
        placement = planner.on_machine(usable_cores(), self._gpus)
        with embedded_ray(len(placement.workers), self._gpus, _LEAST_OBJECT_STORE):
            yield Parcel.pack(job, same_machine=True), placement

    def place(self, job: Job, *, degraded: bool = False) -> None:
        self._job, planner = job, Planner.of(job, self.resources, self.device)
        cores = usable_cores()
        self.placement = placement = planner.on_machine(cores, self._gpus)
        needed = job.needs.memory_bytes + len(placement.workers) * _TORCH_BYTES
        memory = psutil.virtual_memory().total
        if needed > memory:
            raise RefusedError(
                f"This run needs about {needed / 2**30:,.0f} GiB of memory, and the machine has "
                f"{memory / 2**30:,.0f}. Lower --envs, --workers, or the batch, window or search."
            )
        if (threads := sum(seat.threads for seat in placement.workers)) > cores:
            log.warning(f"The workers' {threads} threads share {cores} cores, and slow each other.")
        if placement.workers:
            self._parcel = Parcel.pack(job, same_machine=True)

    @contextmanager
    def launch(self, snapshot: Snapshot) -> Iterator[Learner | RemoteLearner]:
        job, (seat, workers) = self._job, self.placement
        if not workers:
            self._stack.enter_context(torch_threads(seat.threads))

            def open_pool(generation: int) -> LocalPool:
                return LocalPool(job, seat.device, seat.threads, generation)

            with closing(Learner(job, seat.device, snapshot, open_pool)) as local:
                yield local
            return
        if not ray.is_initialized():
            weights = sum(array.nbytes for array in snapshot.section("model").values())
            store = _LEAST_OBJECT_STORE + job.needs.message_bytes + 6 * len(workers) * weights
            self._stack.enter_context(embedded_ray(1 + len(workers), self._gpus, store))
        with closing(RemoteLearner(self.placement, self._check)) as remote:
            remote.start(self._parcel, self.resources, snapshot, recruiter=None)
            yield remote

    def _require_gpu(self, resources: Resources) -> None:
        for flag in ("device", "worker_device"):
            if getattr(resources, flag) == "cuda" and not self._gpus:
                raise RefusedError(f"{flag} is cuda, but PyTorch {torch.__version__} finds no GPU.")
