"""Where the learner and the workers run, and with how many threads. Pure arithmetic."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from gmac_dist.config import Resources, RunSettings
from gmac_dist.config.many_envs import ENVS_PER_CORE
from gmac_dist.engine.job import Job
from gmac_dist.engine.schedules import ScheduleOptions
from gmac_dist.errors import RefusedError
from gmac_dist.networks.threads import LEAST_ROWS

_LEARNER_GPU_SHARE = 0.5
_WORKERS_PER_GPU = 4
_MOST_THREADED = 16  # Workers on a node, if they can use threads. Each costs its aggregator time.
_MOST_DIRECT = 4  # Workers on the learner's node. For so few, an aggregator only adds a delay.
_TORCH_BYTES = 150 * 2**20  # At least, in each process.


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: float
    gpus: float
    head: bool = False


class NodeReport(NamedTuple):
    total: Node
    free: Node
    facts: dict[str, Any] | None  # From `probe.inspect_node`, if the node answered.


@dataclass(frozen=True)
class Allocation:
    """The resources of one actor. `cpus` and `gpus` are what it reserves from Ray."""

    device: str
    threads: int
    cpus: int = 0
    gpus: float = 0.0
    node: str | None = None
    host: str = "localhost"


class Placement(NamedTuple):
    learner: Allocation
    workers: list[Allocation]


class ShortfallError(RefusedError):
    """The cluster lacks the CPUs or GPUs that were asked for."""

    def __init__(self, numbers: str, fix: str) -> None:
        super().__init__(f"{numbers} {fix}")
        self.numbers = numbers


@dataclass(frozen=True)
class Planner:
    settings: RunSettings
    resources: Resources
    device: str  # The learner's.
    convolutional: bool
    threaded: bool  # Whether one worker's environments can use several cores.
    light_updates: bool = False  # Whether the workers do most of the learning.

    @classmethod
    def of(cls, job: Job, resources: Resources, device: str) -> Self:
        needs = job.needs
        return cls(
            job.settings,
            resources,
            device,
            needs.convolutional,
            needs.threaded,
            needs.light_updates,
        )

    def worker_cores(self, free: Sequence[int]) -> int:
        """The cores that workers could keep busy, given each node's `free` ones."""
        asked, several = self.resources, self.threaded or self.convolutional
        if asked.workers is not None and (asked.cpus_per_worker or not several):
            return max(1, asked.workers) * (asked.cpus_per_worker or 1)
        # A CPU learns from images no faster than as many cores can play.
        cores = max(free, default=1) if self._learner_is_heavy or asked.workers == 0 else sum(free)
        return max(cores, asked.workers or 1)

    def on_machine(self, cores: int, gpus: int) -> Placement:
        """Nothing reserves a core here, so the learner and the workers may take turns on them."""
        asked, take_turns = self.resources, self.settings.schedule == "sync"
        worker_device = self._worker_device(gpus)
        if asked.workers == 0:
            threads = asked.cpus_per_worker or (cores if self.convolutional else 1)
            return Placement(Allocation(self.device, threads), [])
        learner_threads, worker_cores = 1, cores
        if self._learner_is_heavy:
            learner_threads = cores if take_turns else max(1, cores * 3 // 5)
            worker_cores = cores if take_turns else max(1, cores - learner_threads)

        learner_threads = asked.learner_cpus or learner_threads

        count = asked.workers or min(self._fitting(worker_cores, worker_device), self._useful)
        threads = self._threads(worker_cores, count)
        sharers = (self.device == "cuda") + count * (worker_device == "cuda")
        share = _rounded_down(1 / math.ceil(sharers / gpus)) if sharers else 0.0
        learner = Allocation(self.device, learner_threads, gpus=share * (self.device == "cuda"))
        worker = Allocation(worker_device, threads, gpus=share * (worker_device == "cuda"))
        return Placement(learner, [worker] * count)

    def on_cluster(self, nodes: Sequence[Node], *, partial: bool = False) -> Placement:
        """`nodes` hold what is free. If `partial`, one worker is enough to start with."""
        least = 1 if partial else self.resources.workers or 1
        learner = self._learner_allocation(nodes, least)
        if learner is None:
            raise self._shortfall(nodes)
        # Workers beside the learner share its GPU. No GPU is shared with another run.
        left = [
            replace(node, gpus=1 - _LEARNER_GPU_SHARE)
            if learner.gpus and node.id == learner.node
            else node
            for node in _whole_gpus(remaining(nodes, [learner]))
        ]
        if len(workers := self._deal(left, self.resources.workers)) < least:
            raise self._shortfall(nodes)
        beside = (worker for worker in workers if worker.node == learner.node)
        if learner.gpus and not any(worker.gpus for worker in beside):
            learner = replace(learner, gpus=1.0)
        return Placement(learner, workers)

    def fits(self, nodes: Sequence[Node]) -> bool:
        try:
            return bool(self.on_cluster(nodes))
        except ShortfallError:
            return False

    @property
    def least_bundles(self) -> list[dict[str, float]]:
        """The least that the learner, and then each worker, reserves on a cluster."""
        learner = {
            "CPU": self.resources.learner_cpus or 1,
            "GPU": _LEARNER_GPU_SHARE * (self.device == "cuda"),
        }
        on_gpu = self.resources.worker_device == "cuda"
        worker = {"CPU": self.resources.cpus_per_worker or 1, "GPU": 0.001 * on_gpu}
        return [learner, *[worker] * (self.resources.workers or 1)]

    @property
    def needs(self) -> tuple[int, int]:
        """The total CPUs and GPUs that the run needs."""
        bundles = self.least_bundles
        return int(sum(b["CPU"] for b in bundles)), int(any(b["GPU"] for b in bundles))

    def extra_allocations(
        self, nodes: Sequence[Node], taken: Sequence[Allocation]
    ) -> list[Allocation]:
        """Workers to add to a running job: up to the count asked for, or else on unused nodes."""
        nodes = _whole_gpus(nodes)
        if self.resources.workers:
            missing = self.resources.workers - len(taken)
            return self._deal(nodes, missing) if missing > 0 else []
        if taken and not self.resources.rebalance:
            return []
        used = {allocation.node for allocation in taken}
        per_node = max(1, self._useful // (len(used) + 1))
        allocations = [
            s for node in nodes if node.id not in used for s in self._deal([node], None, per_node)
        ]
        return allocations[: self.settings.envs - len(taken)]

    @property
    def _learner_is_heavy(self) -> bool:
        return self.device == "cpu" and self.convolutional and not self.light_updates

    @property
    def _useful(self) -> int:
        return max(1, self.settings.envs // ENVS_PER_CORE)

    def _worker_device(self, gpus: float) -> str:
        asked = self.resources.worker_device
        # Other environments need a process for each core, and those would queue for the GPU.
        suited = self.convolutional and self.threaded and self.device == "cuda"
        wanted = suited if asked == "auto" else asked == "cuda"
        return "cuda" if wanted and gpus > 0 else "cpu"

    def _fitting(self, cores: float, device: str) -> int:
        """The number of workers for a node, when the user gives none."""
        fit = max(1, int(cores) // (self.resources.cpus_per_worker or 1))
        if device == "cuda" and not self.resources.cpus_per_worker:
            # Processes take turns on a GPU, so few workers with many emulator threads do best.
            alone = self.threaded and not self.light_updates
            return min(fit, 1 if alone else _WORKERS_PER_GPU)
        if self.threaded and not self.resources.cpus_per_worker:
            return fit // math.ceil(fit / _MOST_THREADED)
        return fit

    def _threads(self, cores: float, workers: int) -> int:
        can_use_more = self.threaded or self.convolutional
        return self.resources.cpus_per_worker or (
            max(1, int(cores) // workers) if can_use_more else 1
        )

    def _learner_allocation(self, nodes: Sequence[Node], workers: int) -> Allocation | None:
        gpus = _LEARNER_GPU_SHARE * (self.device == "cuda")
        heavy, asked = self._learner_is_heavy, self.resources.learner_cpus
        fit = [node for node in nodes if node.cpus >= (asked or 1) and node.gpus >= math.ceil(gpus)]
        if not fit:
            return None
        # The head is the node least likely to be taken away.
        node = max(fit, key=lambda node: (node.cpus * heavy, node.head, node.cpus))
        total = sum(int(node.cpus) for node in nodes)
        spare = total - workers * (self.resources.cpus_per_worker or 1)
        cpus = asked or (max(1, min(int(node.cpus), total // 2, spare)) if heavy else 1)
        if not asked:
            rows = self.settings.minibatch or self.settings.envs * self.settings.rollout
            cpus = min(cpus, max(1, rows // LEAST_ROWS))
        return Allocation(self.device, cpus, cpus, gpus, node.id, node.host)

    def _deal(self, nodes: Sequence[Node], count: int | None, most: int = 0) -> list[Allocation]:
        """Assigns workers to the nodes in turn, then divides each node among its workers."""
        if self.resources.worker_device == "cuda":
            nodes = [node for node in nodes if node.gpus > 0]
        turns = []
        for node in nodes:
            room = int(node.cpus) // (self.resources.cpus_per_worker or 1)
            if count is None:
                room = min(room, self._fitting(node.cpus, self._worker_device(node.gpus)))
            turns += [(turn, -node.gpus, -node.cpus, node.id, node) for turn in range(room)]
        limit = count or most or min(self.settings.envs, max(self._useful, len(nodes)))
        allocations = []
        for node, workers in Counter(turn[-1] for turn in sorted(turns)[:limit]).items():
            device, cpus = self._worker_device(node.gpus), self._threads(node.cpus, workers)
            whole = int(node.gpus)
            share = 1 / math.ceil(workers / whole) if whole else node.gpus / workers
            gpus = _rounded_down(share) * (device == "cuda")
            allocations += [Allocation(device, cpus, cpus, gpus, node.id, node.host)] * workers
        return self._without_idle_cores(allocations)

    def _without_idle_cores(self, allocations: list[Allocation]) -> list[Allocation]:
        """A thread needs an emulator of its own, or else a shard of the network's batch."""
        envs, reserved = self.settings.envs, sum(allocation.cpus for allocation in allocations)
        usable = envs if self.threaded or self.light_updates else envs // LEAST_ROWS
        if self.resources.cpus_per_worker or reserved <= usable:
            return allocations
        cpus = (max(1, allocation.cpus * usable // reserved) for allocation in allocations)
        return [replace(a, cpus=n, threads=n) for a, n in zip(allocations, cpus, strict=True)]

    def _shortfall(self, nodes: Sequence[Node]) -> ShortfallError:
        (cpus, gpus), asked = self.needs, self.resources
        free = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
        scattered = ", spread too thinly over its nodes" * (free[0] >= cpus and free[1] >= gpus)
        return ShortfallError(
            f"The run needs {cpus} CPUs ({asked.learner_cpus or 1} for the learner and "
            f"{asked.workers or 1} x "
            f"{asked.cpus_per_worker or 1} for workers){' and 1 GPU' * gpus}, but the cluster has "
            f"{free[0]:g} CPUs and {free[1]:g} GPUs free{scattered}.",
            f"Add nodes, or lower --workers or --cpus-per-worker{', or use --device cpu' * gpus}.",
        )


def require_memory(job: Job, available: int, where: str, workers: int = 0) -> None:
    if (needed := job.needs.memory_bytes + workers * _TORCH_BYTES) > available:
        raise RefusedError(
            f"This run needs about {needed / 2**30:,.0f} GiB of memory, and {where} has "
            f"{available / 2**30:,.0f}. Lower --envs or --workers, or the size of the batch, the "
            "spaces, the critic or the search."
        )


def merged_workers(schedule: ScheduleOptions, on_node: int, in_all: int, *, remote: bool) -> int:
    """How many of a node's workers send their results as one. With 1, it needs no aggregator."""
    return schedule.group_size(on_node, in_all) if remote or on_node > _MOST_DIRECT else 1


def evaluator_allocation(placement: Placement) -> Allocation:
    """It runs beside the learner, with an eighth of the workers' threads."""
    learner, threads = placement.learner, sum(worker.threads for worker in placement.workers)
    return Allocation("cpu", min(max(1, threads // 8), 8), node=learner.node, host=learner.host)


def remaining(nodes: Sequence[Node], allocations: Sequence[Allocation]) -> list[Node]:
    """The nodes, minus what the allocations reserve."""
    left = []
    for node in nodes:
        here = [allocation for allocation in allocations if allocation.node == node.id]
        cpus = node.cpus - sum(allocation.cpus for allocation in here)
        gpus = round(node.gpus - sum(allocation.gpus for allocation in here), 3)
        left.append(replace(node, cpus=cpus, gpus=gpus))
    return left


def _whole_gpus(nodes: Sequence[Node]) -> list[Node]:
    return [replace(node, gpus=math.floor(node.gpus)) for node in nodes]


def describe(placement: Placement) -> str:
    def place(*allocations: Allocation) -> str:
        first, nodes = allocations[0], len({allocation.node for allocation in allocations})
        where = f" at {first.host if nodes == 1 else f'{nodes} nodes'}" if first.node else ""
        return f"on {first.device}{where} ({_plural(first.threads, 'thread')})"

    if not placement.workers:
        return f"one process {place(placement.learner)}"
    alike = defaultdict(list)
    for allocation in placement.workers:
        alike[allocation.device, allocation.threads].append(allocation)
    groups = (
        f"{_plural(len(allocations), 'worker')} {place(*allocations)}"
        for allocations in alike.values()
    )
    return ", ".join([f"learner {place(placement.learner)}", *groups])


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _rounded_down(share: float) -> float:
    """Ray rounds fractions, and shares that were rounded up would not all fit."""
    return math.floor(share * 1000) / 1000
