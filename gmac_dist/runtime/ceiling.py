"""What a placement could do at best: its environments alone, and its network alone."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError

from gmac_dist.actor_critic.free_run import FreeRun
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.errors import TrainingError
from gmac_dist.runtime.learner_actor import Check, wait_for
from gmac_dist.runtime.nodes import ask
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Placement, Seat
from gmac_dist.runtime.worker_actor import spawn, take_seat

_PATIENCE = 600.0  # Seconds.
_PROBE_BYTES = 16 * 2**20


@ray.remote
class _FreeRunActor:
    def start(self, parcel: Parcel, seat: Seat, copies: int) -> None:
        setup = parcel.open()
        assert isinstance(setup, Setup)
        self._run: FreeRun = FreeRun(setup, copies, take_seat(seat))

    def measure(self, seconds: float) -> float:
        return self._run.steps_per_second(seconds)


def environment_ceiling(
    parcel: Parcel, seats: Sequence[Seat], copies: int, seconds: float, check: Check
) -> float:
    """Steps per second of `copies` on every seat at once, with random actions and no network."""
    actors: list[Any] = [spawn(_FreeRunActor, seat) for seat in seats]
    try:
        for ref in [a.start.remote(parcel, s, copies) for a, s in zip(actors, seats, strict=True)]:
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
    if (far := next((seat.node for seat in placement.workers if seat.node != home), None)) is None:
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
