"""Runs a job on this machine, in this very process. It imports nothing of Ray."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

import psutil
import torch

from gmac_dist.config import Resources
from gmac_dist.distributed import probe
from gmac_dist.distributed.placement import Node, NodeReport, Planner, require_memory
from gmac_dist.engine.evaluator import Evaluator, LocalEvaluator
from gmac_dist.engine.job import Job
from gmac_dist.engine.learner import AnyLearner, Learner
from gmac_dist.engine.messages import Snapshot
from gmac_dist.engine.worker import LocalPool
from gmac_dist.errors import RefusedError
from gmac_dist.heartbeat import Check
from gmac_dist.machine import usable_cores
from gmac_dist.networks.threads import cpu_threads

log = logging.getLogger(__name__)


class ThisMachine:
    is_cluster, queued_seconds = False, 0.0

    def __init__(self, resources: Resources, check: Check, stack: ExitStack) -> None:
        self.resources, self._check, self._stack = resources, check, stack
        self._gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        self._require_gpu(resources)
        self.device = "cuda" if self._gpus and resources.device != "cpu" else "cpu"

    def report(self) -> list[NodeReport]:
        node = Node("", "localhost", usable_cores(), self._gpus)
        return [NodeReport(node, node, probe.inspect_node())]

    def with_gpus(self, node: Node, question: Callable[[], Any]) -> Any:
        return question()

    def require_room(self, planner: Planner) -> None:
        self._require_gpu(planner.resources)

    def free_nodes(self) -> list[Node]:
        return [node.free for node in self.report()]

    def free_cores(self) -> list[int]:
        return [usable_cores()]

    def evaluator(self) -> Evaluator:
        return LocalEvaluator(self._job.score, self.placement.learner.threads)

    def allocations(self, job: Job, planner: Planner) -> AbstractContextManager[Any]:
        raise RefusedError("--workers 0 runs without Ray, and so without actors.")

    def place(self, job: Job, *, degraded: bool = False) -> None:
        self._job, planner = job, Planner.of(job, self.resources, self.device)
        cores = usable_cores()
        self.placement = placement = planner.on_machine(cores, self._gpus)
        require_memory(job, psutil.virtual_memory().total, "the machine", len(placement.workers))
        if (threads := sum(allocation.threads for allocation in placement.workers)) > cores:
            log.warning(f"The workers' {threads} threads share {cores} cores, and slow each other.")

    @contextmanager
    def launch(self, snapshot: Snapshot) -> Iterator[AnyLearner]:
        job = self._job
        device = self.placement.learner.device
        threads = self.placement.learner.threads

        def open_pool(generation: int) -> LocalPool:
            return LocalPool(job, device, threads, generation)

        with cpu_threads(threads), closing(Learner(job, device, snapshot, open_pool)) as learner:
            yield learner

    def _require_gpu(self, resources: Resources) -> None:
        for flag in ("device", "worker_device"):
            if getattr(resources, flag) == "cuda" and not self._gpus:
                raise RefusedError(f"{flag} is cuda, but PyTorch {torch.__version__} finds no GPU.")
