"""What a joined cluster has to offer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import ray
from ray import ObjectRef
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gmac_dist.distributed import probe, ray_private
from gmac_dist.distributed.placement import Node

# These decide what is played and how it is sent. Torch and NumPy may differ, with a notice.
_MUST_MATCH = ("gmac-dist", "gymnasium", "ale-py")
_SHOULD_MATCH = ("torch", "numpy")

ray.cloudpickle.register_pickle_by_value(probe)
ray.cloudpickle.register_pickle_by_value(ray_private)


@dataclass(frozen=True)
class Survey:
    total: list[Node]
    free: list[Node]
    limits: Mapping[str, float]  # From `ray_private.autoscaler_limits`.

    @classmethod
    def of(cls, answer: list[dict[str, Any]], limits: Mapping[str, float]) -> Self:
        """From the answer of `ray_private.inspect_cluster`."""

        def nodes(kind: str) -> list[Node]:
            return [
                Node(
                    node["id"],
                    node["host"],
                    node[kind].get("CPU", 0),
                    node[kind].get("GPU", 0),
                    head="node:__internal_head__" in node["total"],
                )
                for node in answer
            ]

        return cls(nodes("total"), nodes("free"), limits)

    @property
    def has_gpu(self) -> bool:
        """Whether a node has a GPU now, or will for certain once the autoscaler is asked."""
        return any(node.gpus for node in self.total) or 0 < self.limits.get("GPU", 0) < math.inf

    def can_grow_to(self, cpus: int, gpus: int) -> bool:
        """Whether an autoscaler may add nodes, and enough of them."""
        now = sum(node.cpus for node in self.total), sum(node.gpus for node in self.total)
        most = self.limits.get("CPU", 0), self.limits.get("GPU", 0)
        return most[0] >= cpus and most[1] >= gpus and (most[0] > now[0] or most[1] > now[1])


def is_gone(node: str | None) -> bool:
    return any(known["NodeID"] == node and not known["Alive"] for known in ray.nodes())


def pinned_to(node: str | None) -> dict[str, Any]:
    """Ray's options for running on one node, and failing if it is gone."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)} if node else {}


def ask(
    question: Callable[..., Any], node: str | None = None, *arguments: Any, gpus: int = 0
) -> ObjectRef:
    options = {"num_cpus": 0, "num_gpus": gpus} | pinned_to(node)
    return ray.remote(question).options(**options).remote(*arguments)


class Demand:
    """Shows an autoscaler that these bundles of resources are wanted, on top of those in use.

    It is a placement group, so it holds nothing while it is pending and ends with its owner.
    """

    def __init__(self, bundles: list[dict[str, float]]) -> None:
        self._group: PlacementGroup | None = placement_group(bundles)

    def still_open(self) -> bool:
        """Whether it is still pending. Once met, it releases the resources for actors to take."""
        if self._group and self._group.wait(timeout_seconds=0.01):
            self.withdraw()
        return self._group is not None

    def withdraw(self) -> None:
        if self._group:
            remove_placement_group(self._group)
        self._group = None


def mismatches(theirs: Mapping[str, str], ours: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """How a node's versions differ from the driver's: those that rule it out, and the others."""

    def differences(packages: tuple[str, ...], plain: Callable[[str], str]) -> list[str]:
        differing = (name for name in packages if plain(theirs[name]) != plain(ours[name]))
        return [
            f"{name} is {theirs[name]} there and {ours[name]} on the driver" for name in differing
        ]

    # CPU and CUDA builds of one release differ only after the plus sign.
    return differences(_MUST_MATCH, str), differences(_SHOULD_MATCH, lambda v: v.split("+")[0])
