"""Chooses where a run executes: in this process, in an embedded Ray, or on a cluster."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from gmac_dist.config import Resources
from gmac_dist.distributed.placement import Node, NodeReport, Placement, Planner
from gmac_dist.distributed.this_machine import ThisMachine
from gmac_dist.engine.evaluator import Evaluator
from gmac_dist.engine.job import Job
from gmac_dist.engine.learner import AnyLearner
from gmac_dist.engine.messages import Snapshot
from gmac_dist.heartbeat import Check

if TYPE_CHECKING:
    from gmac_dist.distributed.bundle import JobBundle


class Backend(Protocol):
    is_cluster: bool
    resources: Resources
    placement: Placement
    """Set by `place`."""
    device: str
    """The learner's device."""
    queued_seconds: float
    """Time spent waiting for nodes."""

    def report(self) -> list[NodeReport]: ...

    def free_nodes(self) -> list[Node]: ...

    def free_cores(self) -> list[int]:
        """By node."""

    def with_gpus(self, node: Node, question: Callable[[], Any]) -> Any:
        """Calls `question` in a process that sees the node's free GPUs, and returns its result."""

    def require_room(self, planner: Planner) -> None:
        """Refuse a plan that could never run here, whatever else is running now."""

    def allocations(
        self, job: Job, planner: Planner
    ) -> AbstractContextManager[tuple["JobBundle", Placement]]:
        """Starts Ray and places the job, for callers that start actors of their own."""

    def place(self, job: Job, *, degraded: bool = False) -> None:
        """Decide where the job runs, or refuse it. If `degraded`, fewer workers will do."""

    def launch(self, snapshot: Snapshot) -> AbstractContextManager[AnyLearner]:
        """Start the job where it was last placed."""

    def evaluator(self) -> Evaluator:
        """For the job that is launched."""


@contextmanager
def open_backend(resources: Resources, check: Check, *, patient: bool = True) -> Iterator[Backend]:
    """A `patient` backend waits for an autoscaler to add the nodes that a job needs."""
    with ExitStack() as stack:
        if resources.workers == 0:
            yield ThisMachine(resources, check, stack)
        elif resources.address or _inside_ray():
            # Importing Ray takes a while, and a run without workers has no use for it.
            from gmac_dist.distributed.cluster import JoinedCluster
            from gmac_dist.distributed.connect import joined_ray

            stack.enter_context(joined_ray(resources.address))
            yield JoinedCluster(resources, check, patient)
        else:
            from gmac_dist.distributed.embedded import EmbeddedRay

            yield EmbeddedRay(resources, check, stack)


def _inside_ray() -> bool:
    """Whether this process is a Ray job, or has a Ray session of its own."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
