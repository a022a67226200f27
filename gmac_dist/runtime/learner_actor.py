"""The learner in a Ray process of its own, and the driver's handle on it."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np
import ray
from ray import ObjectRef
from ray.exceptions import RayError, RayTaskError

from gmac_dist.config import Resources
from gmac_dist.errors import GmacError, TrainingError
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Placement
from gmac_dist.runtime.pool import RayPool
from gmac_dist.runtime.recruiter import Recruiter
from gmac_dist.runtime.worker_actor import spawn, take_seat, traceback_of
from gmac_dist.training.learner import Learner, Progress
from gmac_dist.training.messages import Snapshot

Check = Callable[[], None]
"""Called during every wait. It raises when the user wants to stop."""

_LONGEST_SILENCE = 3600.0  # Seconds.
_LONGEST_START = 120.0  # Another job may have taken its seat, and Ray would never say so.


class LearnerLostError(TrainingError):
    """The learner's process is gone. A new one can carry on from the last checkpoint."""


@ray.remote
class LearnerActor:
    """It owns the workers, so they end with it, as it ends with the driver."""

    def start(
        self,
        parcel: Parcel,
        resources: Resources,
        placement: Placement,
        snapshot: Snapshot,
        recruiter: Recruiter | None,
    ) -> None:
        job, seat = parcel.open(), placement.learner
        take_seat(seat)

        def open_pool(generation: int) -> RayPool:
            return RayPool(job, parcel, generation, placement, resources, recruiter)

        self._learner = Learner(job, seat.device, snapshot, open_pool)

    def advance(self, now: float, duration: float) -> Progress:
        return self._learner.advance(now, duration)

    def snapshot(self) -> Snapshot:
        return self._learner.snapshot()

    def weights(self) -> dict[str, np.ndarray]:
        return self._learner.weights()


class RemoteLearner:
    """Has the methods of `Learner`."""

    def __init__(self, placement: Placement, check: Check) -> None:
        self._placement, self._check = placement, check
        self._actor = spawn(LearnerActor, placement.learner)

    def start(
        self, parcel: Parcel, resources: Resources, snapshot: Snapshot, recruiter: Recruiter | None
    ) -> None:
        arguments = parcel, resources, self._placement, snapshot, recruiter
        self._get(self._actor.start.remote(*arguments), _LONGEST_START)

    def advance(self, now: float, duration: float) -> Progress:
        return self._get(self._actor.advance.remote(now, duration))

    def snapshot(self) -> Snapshot:
        return self._get(self._actor.snapshot.remote())

    def weights(self) -> dict[str, np.ndarray]:
        return self._get(self._actor.weights.remote())

    def close(self) -> None:
        ray.kill(self._actor)

    def _get(self, ref: ObjectRef, timeout: float = _LONGEST_SILENCE) -> Any:
        try:
            return wait_for(ref, self._check, timeout)
        except RayTaskError as error:
            if isinstance(error.cause, GmacError):
                raise TrainingError(str(error.cause)) from None
            raise TrainingError(f"The learner failed:\n{traceback_of(error)}") from None
        except (RayError, TimeoutError) as error:
            raise LearnerLostError(str(error)) from None
        except ConnectionError as error:
            raise TrainingError(f"The connection to the cluster was lost: {error}") from None


def wait_for(ref: ObjectRef, check: Check, timeout: float) -> Any:
    """Like `ray.get`, but in short waits, since Ray holds signals back while it blocks."""
    deadline = monotonic() + timeout
    while not ray.wait([ref], timeout=0.2)[0]:
        check()
        if monotonic() > deadline:
            raise TimeoutError(f"no answer came within {timeout:.0f} s")
    return ray.get(ref)
