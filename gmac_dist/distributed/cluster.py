"""Runs a job on a Ray cluster that someone else started."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic, sleep
from typing import Any

import ray
from ray.exceptions import RayError

from gmac_dist.config import Resources
from gmac_dist.distributed import probe, ray_private
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.evaluator_actor import RemoteEvaluator
from gmac_dist.distributed.learner_actor import RemoteLearner, wait_for
from gmac_dist.distributed.nodes import Demand, Survey, ask, mismatches
from gmac_dist.distributed.placement import (
    Node,
    NodeReport,
    Placement,
    Planner,
    ShortfallError,
    remaining,
    require_memory,
)
from gmac_dist.distributed.scaler import WorkerScaler
from gmac_dist.engine.evaluator import Evaluator
from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Snapshot
from gmac_dist.errors import RefusedError
from gmac_dist.heartbeat import Check

_RELEASE_SECONDS = 6.0  # How long another job's leaving actors may still hold their CPUs.
_PROBE_SECONDS = 60.0
_REMOVAL_SECONDS = 15.0
log = logging.getLogger(__name__)


class JoinedCluster:
    is_cluster = True

    def __init__(self, resources: Resources, check: Check, patient: bool) -> None:
        self.resources, self._check, self._patient = resources, check, patient
        self._versions = probe.versions()
        self._facts: dict[str, dict[str, Any] | None] = {}
        self.queued_seconds = 0.0
        nodes = self._ask(ray_private.inspect_cluster)
        head = next((node.id for node in Survey.of(nodes, {}).total if node.head), None)
        self._limits = self._ask(ray_private.autoscaler_limits, head)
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

    def with_gpus(self, node: Node, question: Callable[[], Any]) -> Any:
        try:
            answer = ask(question, node.id, gpus=int(node.gpus))
            return wait_for(answer, self._check, _PROBE_SECONDS * (1 + node.gpus))
        except (RayError, TimeoutError) as error:
            raise RefusedError(f"The GPUs of {node.host} do not run tasks: {error}") from None

    def require_room(self, planner: Planner) -> None:
        if not self._at_start.can_grow_to(*planner.needs):
            planner.on_cluster(self._at_start.total)

    @contextmanager
    def allocations(self, job: Job, planner: Planner) -> Iterator[tuple[JobBundle, Placement]]:
        with self._sent(bundle := self._pack(job)):
            yield bundle, self._await_room(planner, degraded=False)

    def place(self, job: Job, *, degraded: bool = False) -> None:
        self._planner = Planner.of(job, self.resources, self.device)
        self._bundle = self._pack(job)
        if degraded:
            self._await_release()
        self.placement = self._await_room(self._planner, degraded)
        facts = self._facts[str(self.placement.learner.node)] or {}
        require_memory(job, facts["memory"], "the learner's node")

    @contextmanager
    def launch(self, snapshot: Snapshot) -> Iterator[RemoteLearner]:
        with (
            self._sent(self._bundle),
            closing(RemoteLearner(self.placement, self._check)) as learner,
        ):
            scaler = WorkerScaler(self._planner, self.placement, self._versions, self._limits)
            learner.start(self._bundle, self.resources, snapshot, scaler)
            yield learner

    def free_nodes(self) -> list[Node]:
        return self.survey().free

    def evaluator(self) -> Evaluator:
        return RemoteEvaluator(self._bundle, self.placement, self.resources, self._check)

    def free_cores(self) -> list[int]:
        return [int(node.cpus) for node in self.free_nodes()]

    def survey(self) -> Survey:
        return Survey.of(self._ask(ray_private.inspect_cluster), self._limits)

    def _pack(self, job: Job) -> JobBundle:
        return JobBundle.for_cluster(job, self.resources.include)

    @contextmanager
    def _sent(self, bundle: JobBundle) -> Iterator[None]:
        """Says what the nodes get of the user's files, and afterwards removes it from them."""
        if not bundle.archive:
            yield
            return
        log.warning(bundle.describe())
        try:
            yield
        finally:
            with suppress(RayError, TimeoutError, ConnectionError):
                nodes = wait_for(ask(ray_private.inspect_cluster), lambda: None, _REMOVAL_SECONDS)
                removals = [
                    ask(ray_private.remove_files, node["id"], bundle.name) for node in nodes
                ]
                ray.wait(removals, num_returns=len(removals), timeout=_REMOVAL_SECONDS)

    def _ask(self, question: Callable[[], Any], node: str | None = None) -> Any:
        try:
            return wait_for(ask(question, node), self._check, _PROBE_SECONDS)
        except (RayError, TimeoutError) as error:
            raise RefusedError(f"The Ray cluster does not run tasks: {error}") from None

    def _await_release(self) -> None:
        """Waits until a lost learner's workers free their resources, or the plan would shrink."""
        allocations = [self.placement.learner, *self.placement.workers]
        deadline = monotonic() + _RELEASE_SECONDS
        while monotonic() < deadline:
            left = remaining(self.survey().free, allocations)
            if all(min(node.cpus, node.gpus) >= 0 for node in left):
                return
            self._check()
            sleep(0.2)

    def _await_room(self, planner: Planner, degraded: bool) -> Placement:
        began = monotonic()
        demand: Demand | None = None
        while True:
            if demand:
                demand.still_open()  # Releases the nodes that it has brought.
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
        """Inspects the nodes that have not been seen before, and returns them."""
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
