"""What a placement could do at best: its environments alone, and its network alone."""

from collections.abc import Sequence
from contextlib import closing
from time import monotonic
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError

from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.learner_actor import wait_for
from gmac_dist.distributed.nodes import ask
from gmac_dist.distributed.placement import Allocation, Placement
from gmac_dist.distributed.worker_actor import apply_allocation, spawn
from gmac_dist.engine.job import Timed
from gmac_dist.errors import TrainingError
from gmac_dist.heartbeat import Check

_PATIENCE = 600.0  # Seconds.
_PROBE_BYTES = 16 * 2**20


@ray.remote
class _RandomPlayActor:
    def start(self, bundle: JobBundle, allocation: Allocation, num_envs: int) -> None:
        self._run: Timed = bundle.open().random_play(num_envs, apply_allocation(allocation))

    def measure(self, seconds: float) -> float:
        with closing(self._run):
            return self._run.steps_per_second(seconds)


def environment_ceiling(
    bundle: JobBundle,
    allocations: Sequence[Allocation],
    num_envs: int,
    seconds: float,
    check: Check,
) -> float:
    """Steps per second of `num_envs` environments in each worker, with random actions."""
    actors: list[Any] = [
        spawn(_RandomPlayActor, "random-play", allocation) for allocation in allocations
    ]
    try:
        pairs = zip(actors, allocations, strict=True)
        for ref in [actor.start.remote(bundle, own, num_envs) for actor, own in pairs]:
            wait_for(ref, check, _PATIENCE)
        rates = [actor.measure.remote(seconds) for actor in actors]
        return sum(wait_for(rate, check, seconds + _PATIENCE) for rate in rates)
    except (RayError, TimeoutError) as error:
        raise TrainingError(
            f"The environment failed while its ceiling was measured: {error}"
        ) from None
    finally:
        for actor in actors:
            ray.kill(actor)


def network_bandwidth(placement: Placement, check: Check) -> float | None:
    """Bytes per second from a worker's node to the learner's, if any worker is on another node."""
    home = placement.learner.node
    nodes = (worker.node for worker in placement.workers)
    if (far := next((node for node in nodes if node != home), None)) is None:
        return None
    seconds = ask(_time_fetch, home, [ask(_block, far)])
    return _PROBE_BYTES / wait_for(seconds, check, _PATIENCE)


def _block() -> np.ndarray:
    return np.zeros(_PROBE_BYTES, np.uint8)


def _time_fetch(refs: list[ray.ObjectRef]) -> float:
    ray.wait(refs, fetch_local=False)
    began = monotonic()
    ray.get(refs)
    return monotonic() - began
