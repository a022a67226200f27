"""Where the learner and the workers run, and with how many threads. Pure arithmetic."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from gmac_dist.config import AnySettings, Resources
from gmac_dist.errors import RefusedError
from gmac_dist.training.job import Job

_COPIES_PER_WORKER = 4  # With fewer, a worker's time goes to overhead.
_LEARNER_GPU_SHARE = 0.5


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: float
    gpus: float
    head: bool = False


@dataclass(frozen=True)
class Seat:
    """One actor's place. `cpus` and `gpus` are what it reserves from Ray."""

    device: str
    threads: int
    cpus: int = 0
    gpus: float = 0.0
    node: str | None = None
    host: str = "localhost"


class Placement(NamedTuple):
    learner: Seat
    workers: list[Seat]


class ShortfallError(RefusedError):
    """The cluster lacks the CPUs or GPUs that were asked for."""

    def __init__(self, numbers: str, fix: str) -> None:
        super().__init__(f"{numbers} {fix}")
        self.numbers = numbers


@dataclass(frozen=True)
class Planner:
    settings: AnySettings
    resources: Resources
    device: str  # The learner's.
    convolutional: bool
    threaded: bool  # Whether one worker's environments can use several cores.

    @classmethod
    def of(cls, job: Job, resources: Resources, device: str) -> Self:
        return cls(job.settings, resources, device, job.needs.convolutional, job.needs.threaded)

    def on_machine(self, cores: int, gpus: int) -> Placement:
        """Nothing reserves a core here, so the learner and the workers may take turns on them."""
        asked, take_turns = self.resources, self.settings.schedule == "sync"
        worker_device = self._worker_device(gpus)
        if asked.workers == 0:
            threads = asked.cpus_per_worker or (cores if self.convolutional else 1)
            return Placement(Seat(self.device, threads), [])
        learner_threads, worker_cores = 1, cores
        if self._learner_is_heavy:
            learner_threads = cores if take_turns else max(1, cores * 3 // 5)
            worker_cores = cores if take_turns else max(1, cores - learner_threads)

        learner_threads = asked.learner_cpus or learner_threads

        count = asked.workers or min(self._fitting(worker_cores, worker_device), self._useful)
        threads = self._threads(worker_cores, count)
        sharers = (self.device == "cuda") + count * (worker_device == "cuda")
        share = _rounded_down(1 / math.ceil(sharers / gpus)) if sharers else 0.0
        learner = Seat(self.device, learner_threads, gpus=share * (self.device == "cuda"))
        worker = Seat(worker_device, threads, gpus=share * (worker_device == "cuda"))
        return Placement(learner, [worker] * count)

    def on_cluster(self, nodes: Sequence[Node], *, partial: bool = False) -> Placement:
        """`nodes` hold what is free. If `partial`, one worker is enough to start with."""
        least = 1 if partial else self.resources.workers or 1
        learner = self._learner_seat(nodes, least)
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
        if learner.gpus and not any(seat.gpus for seat in workers if seat.node == learner.node):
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
        """CPUs and GPUs, in all."""
        bundles = self.least_bundles
        return int(sum(b["CPU"] for b in bundles)), int(any(b["GPU"] for b in bundles))

    def extra_seats(self, nodes: Sequence[Node], taken: Sequence[Seat]) -> list[Seat]:
        """Seats to add to a running job: up to the count asked for, or else on unused nodes."""
        nodes = _whole_gpus(nodes)
        if self.resources.workers:
            missing = self.resources.workers - len(taken)
            return self._deal(nodes, missing) if missing > 0 else []
        used = {seat.node for seat in taken}
        per_node = max(1, self._useful // (len(used) + 1))
        seats = [
            s for node in nodes if node.id not in used for s in self._deal([node], None, per_node)
        ]
        return seats[: self.settings.envs - len(taken)]

    @property
    def _learner_is_heavy(self) -> bool:
        return self.device == "cpu" and self.convolutional and self.settings.send == "rollouts"

    @property
    def _useful(self) -> int:
        return max(1, self.settings.envs // _COPIES_PER_WORKER)

    def _worker_device(self, gpus: float) -> str:
        asked = self.resources.worker_device
        wanted = (
            self.convolutional and self.device == "cuda" if asked == "auto" else asked == "cuda"
        )
        return "cuda" if wanted and gpus > 0 else "cpu"

    def _fitting(self, cores: float, device: str) -> int:
        """Workers for a node when the user names no count."""
        fit = max(1, int(cores) // (self.resources.cpus_per_worker or 1))
        if device == "cuda" and self.threaded and not self.resources.cpus_per_worker:
            # Processes take turns on a GPU, so few workers with many emulator threads do best.
            return min(fit, 4 if self.settings.send == "gradients" else 1)
        return fit

    def _threads(self, cores: float, workers: int) -> int:
        can_use_more = self.threaded or self.convolutional
        return self.resources.cpus_per_worker or (
            max(1, int(cores) // workers) if can_use_more else 1
        )

    def _learner_seat(self, nodes: Sequence[Node], workers: int) -> Seat | None:
        gpus = _LEARNER_GPU_SHARE * (self.device == "cuda")
        heavy, asked = self._learner_is_heavy, self.resources.learner_cpus
        if not (
            fit := [
                node for node in nodes if node.cpus >= (asked or 1) and node.gpus >= math.ceil(gpus)
            ]
        ):
            return None
        # The head is the node least likely to be taken away.
        node = max(fit, key=lambda node: (node.cpus * heavy, node.head, node.cpus))
        total = sum(int(node.cpus) for node in nodes)
        spare = total - workers * (self.resources.cpus_per_worker or 1)
        cpus = asked or (max(1, min(int(node.cpus), total // 2, spare)) if heavy else 1)
        return Seat(self.device, cpus, cpus, gpus, node.id, node.host)

    def _deal(self, nodes: Sequence[Node], count: int | None, most: int = 0) -> list[Seat]:
        """Deal workers to the nodes in turn, then share each node among those that it got."""
        if self.resources.worker_device == "cuda":
            nodes = [node for node in nodes if node.gpus > 0]
        turns = []
        for node in nodes:
            room = int(node.cpus) // (self.resources.cpus_per_worker or 1)
            if count is None:
                room = min(room, self._fitting(node.cpus, self._worker_device(node.gpus)))
            turns += [(turn, -node.gpus, -node.cpus, node.id, node) for turn in range(room)]
        limit = count or most or min(self.settings.envs, max(self._useful, len(nodes)))
        seats = []
        for node, workers in Counter(turn[-1] for turn in sorted(turns)[:limit]).items():
            device, cpus = self._worker_device(node.gpus), self._threads(node.cpus, workers)
            whole = int(node.gpus)
            share = 1 / math.ceil(workers / whole) if whole else node.gpus / workers
            gpus = _rounded_down(share) * (device == "cuda")
            seats += [Seat(device, cpus, cpus, gpus, node.id, node.host)] * workers
        return seats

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


def remaining(nodes: Sequence[Node], seats: Sequence[Seat]) -> list[Node]:
    """The nodes, less what the seats reserve."""
    return [
        replace(
            node,
            cpus=node.cpus - sum(seat.cpus for seat in seats if seat.node == node.id),
            gpus=round(node.gpus - sum(seat.gpus for seat in seats if seat.node == node.id), 3),
        )
        for node in nodes
    ]


def _whole_gpus(nodes: Sequence[Node]) -> list[Node]:
    return [replace(node, gpus=math.floor(node.gpus)) for node in nodes]


def describe(placement: Placement) -> str:
    def place(*seats: Seat) -> str:
        first, nodes = seats[0], len({seat.node for seat in seats})
        where = f" at {first.host if nodes == 1 else f'{nodes} nodes'}" if first.node else ""
        return f"on {first.device}{where} ({_plural(first.threads, 'thread')})"

    if not placement.workers:
        return f"one process {place(placement.learner)}"
    alike = defaultdict(list)
    for seat in placement.workers:
        alike[seat.device, seat.threads].append(seat)
    groups = (f"{_plural(len(seats), 'worker')} {place(*seats)}" for seats in alike.values())
    return ", ".join([f"learner {place(placement.learner)}", *groups])


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _rounded_down(share: float) -> float:
    """Ray rounds fractions, and shares that were rounded up would not all fit."""
    return math.floor(share * 1000) / 1000
