"""The choice of where a run goes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from gmac_dist.config import Resources
from gmac_dist.runtime.cluster import JoinedCluster
from gmac_dist.runtime.connect import inside_ray, joined_ray
from gmac_dist.runtime.learner_actor import Check, RemoteLearner
from gmac_dist.runtime.nodes import NodeReport
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Placement, Planner
from gmac_dist.runtime.this_machine import ThisMachine
from gmac_dist.training.job import Job
from gmac_dist.training.learner import Learner
from gmac_dist.training.messages import Snapshot

AnyLearner = Learner | RemoteLearner


class Backend(Protocol):
    resources: Resources
    placement: Placement
    """Set by `place`."""
    device: str
    """The learner's."""
    queued_seconds: float
    """Time spent waiting for nodes."""

    def report(self) -> list[NodeReport]: ...

    def require_room(self, planner: Planner) -> None:
        """Refuse a plan that could never run here, whatever else is running now."""

    def seats(self, job: Job, planner: Planner) -> AbstractContextManager[tuple[Parcel, Placement]]:
        """Ray and a placement, for starting other actors than a run's."""

    def place(self, job: Job, *, degraded: bool = False) -> None:
        """Decide where the job runs, or refuse it. If `degraded`, fewer workers will do."""

    def launch(self, snapshot: Snapshot) -> AbstractContextManager[AnyLearner]:
        """Start the job where it was last placed."""


@contextmanager
def open_backend(resources: Resources, check: Check, *, patient: bool = True) -> Iterator[Backend]:
    """A `patient` backend waits for an autoscaler to add the nodes that a job needs."""
    with ExitStack() as stack:
        if resources.workers != 0 and (resources.address or inside_ray()):
            stack.enter_context(joined_ray(resources.address))
            yield JoinedCluster(resources, check, patient)
        else:
            yield ThisMachine(resources, check, stack)
