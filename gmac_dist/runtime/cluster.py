"""Runs a job on a Ray cluster that someone else started."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import monotonic, sleep
from typing import Any

from ray.exceptions import RayError

from gmac_dist.config import Resources
from gmac_dist.errors import RefusedError
from gmac_dist.runtime import probe
from gmac_dist.runtime.learner_actor import Check, RemoteLearner, wait_for
from gmac_dist.runtime.nodes import Demand, NodeReport, Survey, ask, mismatches
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Node, Placement, Planner, ShortfallError, remaining
from gmac_dist.runtime.recruiter import Recruiter
from gmac_dist.training.job import Job
from gmac_dist.training.messages import Snapshot

_RELEASE_SECONDS = 6.0  # How long another job's leaving actors may still hold their CPUs.
_PROBE_SECONDS = 60.0
log = logging.getLogger(__name__)


class JoinedCluster:
    def __init__(self, resources: Resources, check: Check, patient: bool) -> None:
        self.resources, self._check, self._patient = resources, check, patient
        self._versions = probe.versions()
        self._facts: dict[str, dict[str, Any] | None] = {}
        self.queued_seconds = 0.0
        nodes = self._ask(probe.inspect_cluster)
        head = next((node.id for node in Survey.of(nodes, {}).total if node.head), None)
        self._limits = self._ask(probe.autoscaler_limits, head)
        self._at_start = Survey.of(nodes, self._limits)
        automatic = "cuda" if self._at_start.has_gpu else "cpu"
        self.device = automatic if resources.device == "auto" else resources.device

    def report(self) -> list[NodeReport]:
        survey = self.survey()
        self._inspect(survey.total)
        return [
            NodeReport(*n, self._facts[n[0].id])
            for n in zip(survey.total, survey.free, strict=True)
        ]

    def require_room(self, planner: Planner) -> None:
        if not self._at_start.can_grow_to(*planner.needs):
            planner.on_cluster(self._at_start.total)

    @contextmanager
    def seats(self, job: Job, planner: Planner) -> Iterator[tuple[Parcel, Placement]]:
        yield Parcel.pack(job, same_machine=False), self._await_room(planner, degraded=False)

    def place(self, job: Job, *, degraded: bool = False) -> None:
        self._planner = Planner.of(job, self.resources, self.device)
        self._parcel = Parcel.pack(job, same_machine=False)
        if degraded:
            self._await_release()
        self.placement = self._await_room(self._planner, degraded)

    @contextmanager
    def launch(self, snapshot: Snapshot) -> Iterator[RemoteLearner]:
        with closing(RemoteLearner(self.placement, self._check)) as learner:
            recruiter = Recruiter(self._planner, self.placement, self._versions, self._limits)
            learner.start(self._parcel, self.resources, snapshot, recruiter)
            yield learner

    def survey(self) -> Survey:
        return Survey.of(self._ask(probe.inspect_cluster), self._limits)

    def _ask(self, question: Callable[[], Any], node: str | None = None) -> Any:
        try:
            return wait_for(ask(question, node), self._check, _PROBE_SECONDS)
        except (RayError, TimeoutError) as error:
            raise RefusedError(f"The Ray cluster does not run tasks: {error}") from None

    def _await_release(self) -> None:
        """The lost learner's workers hold their places for a moment, and would shrink the plan."""
        seats, deadline = (
            [self.placement.learner, *self.placement.workers],
            monotonic() + _RELEASE_SECONDS,
        )
        while monotonic() < deadline:
            if all(min(node.cpus, node.gpus) >= 0 for node in remaining(self.survey().free, seats)):
                return
            self._check()
            sleep(0.2)

    def _await_room(self, planner: Planner, degraded: bool) -> Placement:
        began = monotonic()
        demand: Demand | None = None
        while True:
            if demand:
                demand.still_open()  # Lets go of the nodes that it has brought.
            survey, settled = self.survey(), monotonic() - began > _RELEASE_SECONDS
            growing = survey.can_grow_to(*planner.needs)
            nodes = self._matching([node for node in survey.free if node.cpus >= 1], degraded)
            try:
                placement = planner.on_cluster(nodes, partial=growing or degraded)
                break
            except ShortfallError as shortfall:
                if not (self._patient and (growing or degraded)):
                    if settled or not planner.fits(survey.total):
                        raise
                elif demand is None:
                    log.warning(f"Waiting for the cluster to grow. {shortfall.numbers}")
                    demand = Demand(planner.least_bundles)
            self._check()
            sleep(0.5)
        if demand:
            demand.withdraw()
            self.queued_seconds += monotonic() - began
        return placement

    def _inspect(self, nodes: list[Node]) -> list[Node]:
        """Learn the facts of those nodes that are new to us, and return them."""
        questions = {n: ask(probe.inspect_node, n.id) for n in nodes if n.id not in self._facts}
        for node, question in questions.items():
            try:
                self._facts[node.id] = wait_for(question, self._check, _PROBE_SECONDS)
            except (RayError, TimeoutError):
                self._facts[node.id] = None
        return list(questions)

    def _matching(self, nodes: list[Node], degraded: bool) -> list[Node]:
        """A node with the wrong versions stops a run from starting, but not from recovering."""
        new, usable = self._inspect(nodes), []
        for node in nodes:
            facts = self._facts[node.id]
            fatal, minor = mismatches(facts["versions"], self._versions) if facts else ([], [])
            message = f"On the node at {node.host}, {'; '.join(fatal + minor)}."
            if fatal and not degraded:
                raise RefusedError(f"{message} Install the same versions everywhere.")
            if (fatal or minor) and node in new:
                log.warning(message)
            if facts and not fatal:
                usable.append(node)
        return usable
