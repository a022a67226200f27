"""The learner in a Ray process of its own, and the driver's handle on it."""

from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import numpy as np
import ray
from ray import ObjectRef
from ray.exceptions import RayError, RayTaskError

from gmac_dist.config import Resources
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.placement import Placement
from gmac_dist.distributed.pool import RayPool
from gmac_dist.distributed.scaler import WorkerScaler
from gmac_dist.distributed.transport import traceback_of
from gmac_dist.distributed.worker_actor import Notices, apply_allocation, spawn
from gmac_dist.engine.learner import Learner, Progress
from gmac_dist.engine.messages import Snapshot
from gmac_dist.errors import GmacError, LearnerLostError, TrainingError
from gmac_dist.heartbeat import Check

_LONGEST_SILENCE = 3600.0  # Seconds.
_LONGEST_CLOSE = 10.0
_LONGEST_START = 120.0  # Another job may have taken its resources, and Ray would never say so.


@ray.remote
class LearnerActor:
    """It owns the workers, so they end with it, as it ends with the driver."""

    def start(
        self,
        bundle: JobBundle,
        resources: Resources,
        placement: Placement,
        snapshot: Snapshot,
        scaler: WorkerScaler | None,
    ) -> None:
        job, allocation = bundle.open(), placement.learner
        apply_allocation(allocation)
        self._notices = Notices()

        def open_pool(generation: int) -> RayPool:
            self._pool = RayPool(job, bundle, generation, placement, resources, scaler)
            return self._pool

        self._learner = Learner(job, allocation.device, snapshot, open_pool)

    def report(self, actor_ids: list[int]) -> bool:
        """Hears which actors have made progress, between two calls of `advance`."""
        return self._pool.take_report(actor_ids)

    def advance(self, now: float, duration: float, pause_at: float = inf) -> Progress:
        progress = self._learner.advance(now, duration, pause_at)
        progress.notices += self._notices.take()
        return progress

    def unreported(self) -> Progress | None:
        return self._learner.unreported()

    def snapshot(self) -> Snapshot:
        return self._learner.snapshot()

    def weights(self) -> dict[str, np.ndarray]:
        return self._learner.weights()

    def wind_down(self) -> bool:
        return self._pool.wind_down()


class RemoteLearner:
    """Forwards the methods of `Learner` to its actor."""

    def __init__(self, placement: Placement, check: Check) -> None:
        self._placement, self._check = placement, check
        self._actor, self._unanswered = spawn(LearnerActor, "learner", placement.learner), False

    def start(
        self,
        bundle: JobBundle,
        resources: Resources,
        snapshot: Snapshot,
        scaler: WorkerScaler | None,
    ) -> None:
        arguments = bundle, resources, self._placement, snapshot, scaler
        self._get(self._actor.start.remote(*arguments), _LONGEST_START)

    def advance(self, now: float, duration: float, pause_at: float = inf) -> Progress:
        return self._get(self._actor.advance.remote(now, duration, pause_at))

    def unreported(self) -> Progress | None:
        return self._get(self._actor.unreported.remote())

    def snapshot(self) -> Snapshot:
        return self._get(self._actor.snapshot.remote())

    def weights(self) -> dict[str, np.ndarray]:
        return self._get(self._actor.weights.remote())

    def close(self) -> None:
        """The workers close their environments, unless the learner does not answer."""
        try:
            with suppress(RayError, TimeoutError, ConnectionError):
                closed = self._unanswered
                while not closed:
                    closed = wait_for(self._actor.wind_down.remote(), lambda: None, _LONGEST_CLOSE)
        finally:
            ray.kill(self._actor)

    def _get(self, ref: ObjectRef, timeout: float = _LONGEST_SILENCE) -> Any:
        if self._unanswered:
            raise LearnerLostError("It does not answer.")
        self._unanswered = True
        try:
            result = wait_for(ref, self._check, timeout)
        except RayTaskError as error:
            self._unanswered = False
            if isinstance(error.cause, GmacError):
                raise TrainingError(str(error.cause)) from None
            raise TrainingError(f"The learner failed:\n{traceback_of(error)}") from None
        except (RayError, TimeoutError) as error:
            raise LearnerLostError(str(error)) from None
        except ConnectionError as error:
            raise TrainingError(f"The connection to the cluster was lost: {error}") from None
        self._unanswered = False
        return result


def wait_for(ref: ObjectRef, check: Check, timeout: float) -> Any:
    """Like `ray.get`, but in short waits, since Ray holds signals back while it blocks."""
    deadline = monotonic() + timeout
    while not ray.wait([ref], timeout=0.2)[0]:
        check()
        if monotonic() > deadline:
            raise TimeoutError(f"no answer came within {timeout:.0f} s")
    return ray.get(ref)
