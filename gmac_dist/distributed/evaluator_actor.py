"""Evaluation in a Ray process of its own, while training goes on."""

from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

import numpy as np
import ray
from ray import ObjectRef
from ray.exceptions import GetTimeoutError, RayError

from gmac_dist.config import Resources
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.placement import Allocation, Placement, evaluator_allocation
from gmac_dist.distributed.transport import Failure
from gmac_dist.distributed.worker_actor import apply_allocation, spawn
from gmac_dist.distributed.worker_handle import SECONDS_TO_START
from gmac_dist.engine.evaluator import EvaluationError, Scores
from gmac_dist.heartbeat import Check, heartbeat

_CLOSE_SECONDS = 3.0
_ANSWER_SECONDS = 10.0


@ray.remote
class EvaluatorActor:
    def score(
        self, bundle: JobBundle, allocation: Allocation, model: Mapping[str, np.ndarray], steps: int
    ) -> Scores:
        return bundle.open().score(model, steps, apply_allocation(allocation))

    def beats(self) -> int:
        return heartbeat.count

    def cancel(self) -> None:
        heartbeat.cancelled = True


class RemoteEvaluator:
    """It reserves nothing, since it is idle for most of a run."""

    def __init__(
        self, bundle: JobBundle, placement: Placement, resources: Resources, check: Check
    ) -> None:
        self._bundle, self._allocation, self._check = bundle, evaluator_allocation(placement), check
        self._patience = max(resources.worker_timeout, SECONDS_TO_START)
        self._actor: Any = None

    def start(self, model: Mapping[str, np.ndarray], steps: int) -> None:
        self._actor = self._actor or spawn(
            EvaluatorActor, "evaluator", self._allocation, max_concurrency=2
        )
        self._ref: ObjectRef = self._actor.score.remote(
            self._bundle, self._allocation, model, steps
        )
        self._beats, self._look_at = -1, monotonic() + self._patience

    def result(self, *, wait: bool) -> Scores | None:
        try:
            while not ray.wait([self._ref], timeout=0.2 * wait)[0]:
                self._require_progress()
                if not wait:
                    return None
                self._check()
            return ray.get(self._ref)
        except RayError as error:
            self.close()
            failure = Failure.of(error)
            raise failure.fatal or EvaluationError(failure.raised or "its process died") from None

    def close(self) -> None:
        if actor := self._actor:
            self._actor = None
            actor.cancel.remote()  # So that it closes its environments.
            ray.wait([self._ref], timeout=_CLOSE_SECONDS)
            ray.kill(actor)

    def _require_progress(self) -> None:
        if monotonic() < self._look_at:
            return
        before = self._beats
        with suppress(GetTimeoutError):  # A process that is frozen cannot answer.
            self._beats = ray.get(self._actor.beats.remote(), timeout=_ANSWER_SECONDS)
        self._look_at = monotonic() + self._patience
        if self._beats == before:
            self.close()
            raise EvaluationError("it hung")
