"""Finds room for more workers while a run goes on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from time import monotonic

import ray
from ray import ObjectRef
from ray.exceptions import RayError

from gmac_dist.distributed import probe, ray_private
from gmac_dist.distributed.nodes import Demand, Survey, ask, mismatches
from gmac_dist.distributed.placement import Allocation, Node, Placement, Planner, remaining

_SURVEY_EVERY = 2.0  # Seconds.


class WorkerScaler:
    def __init__(
        self,
        planner: Planner,
        placement: Placement,
        versions: Mapping[str, str],
        limits: Mapping[str, float],
    ) -> None:
        """`versions` are the driver's, which the nodes of `placement` are known to match."""
        self._planner, self._learner, self._versions = planner, placement.learner, versions
        self._limits = limits
        self._approved = {allocation.node for allocation in (placement.learner, *placement.workers)}
        self._excluded: set[str | None] = set()
        self._probes: dict[str, ObjectRef] = {}
        self._demands: list[Demand] = []
        self._survey_at = 0.0

    def exclude(self, node: str | None) -> None:
        self._excluded.add(node)

    def new_allocations(
        self, taken: Sequence[Allocation], notify: Callable[[str], None]
    ) -> list[Allocation]:
        if monotonic() < self._survey_at:
            return []
        self._survey_at = monotonic() + _SURVEY_EVERY
        waiting = [demand for demand in self._demands if demand.still_open()]
        arriving, self._demands = len(waiting) < len(self._demands), waiting
        survey = Survey.of(ray_private.inspect_cluster(), self._limits)
        candidates = {node.id for node in survey.free if node.cpus >= 1}
        self._probes = {node: ref for node, ref in self._probes.items() if node in candidates}
        # Ray's figures lag, so what this run has only just reserved may still show as free.
        unreserved = remaining(survey.total, [self._learner, *taken])
        nodes = [
            replace(free, cpus=min(free.cpus, left.cpus), gpus=min(free.gpus, left.gpus))
            for free, left in zip(survey.free, unreserved, strict=True)
            if free.id in candidates and self._usable(free, notify)
        ]
        allocations = self._planner.extra_allocations(nodes, taken)
        missing = (self._planner.resources.workers or 1) - len(taken) - len(allocations)
        hold_off = arriving or self._probes or not survey.can_grow_to(1, 0)
        self._ask_autoscaler(0 if hold_off else missing)
        return allocations

    def _usable(self, node: Node, notify: Callable[[str], None]) -> bool:
        if node.id not in self._approved | self._excluded:
            if node.id not in self._probes:
                self._probes[node.id] = ask(probe.versions, node.id)
            if ray.wait([self._probes[node.id]], timeout=0)[0]:
                self._check_versions(node, self._probes.pop(node.id), notify)
        return node.id in self._approved - self._excluded

    def _check_versions(self, node: Node, answer: ObjectRef, notify: Callable[[str], None]) -> None:
        try:
            fatal, _ = mismatches(ray.get(answer), self._versions)
        except RayError:
            return  # Asked again at the next survey, if the node is still there.
        if fatal:
            notify(f"The node at {node.host} is left unused: {'; '.join(fatal)}.")
        (self._excluded if fatal else self._approved).add(node.id)

    def _ask_autoscaler(self, workers: int) -> None:
        """One demand per worker, so that an autoscaler with room for only some still adds those."""
        while len(self._demands) > max(0, workers):
            self._demands.pop().withdraw()
        bundle = self._planner.least_bundles[-1]
        self._demands += [Demand([bundle]) for _ in range(workers - len(self._demands))]
