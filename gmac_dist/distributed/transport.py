"""What travels between the learner and its workers, and how it is packed for another node."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import ray
from ray import ObjectRef
from ray.exceptions import ActorUnschedulableError, RayError, RayTaskError

from gmac_dist.engine.bfloat16 import HalvedMessage
from gmac_dist.engine.job import Job
from gmac_dist.engine.merging import Results
from gmac_dist.engine.messages import Chunk, Reply, Weights
from gmac_dist.engine.metering import Meter
from gmac_dist.errors import TrainingError

_INLINE_BYTES = 96_000  # Ray inlines arguments up to 100 KB.


class Failure(NamedTuple):
    """Why a call failed. Unlike Ray's own errors, it can be sent on."""

    raised: str | None  # What the actor's code raised. None if its process has died.
    detail: str
    unschedulable: bool = False
    fatal: TrainingError | None = None  # An error that a new worker would not cure.

    @classmethod
    def of(cls, error: RayError) -> Self:
        if not isinstance(error, RayTaskError):
            return cls(None, str(error), isinstance(error, ActorUnschedulableError))
        fatal = error.cause if isinstance(error.cause, TrainingError) else None
        return cls(f"{error.cause!r:.200}", traceback_of(error), fatal=fatal)


class Receipt(NamedTuple):
    """How one worker spent its time on a request."""

    seconds: Mapping[str, float]  # By phase.
    timed_envs: int  # The environments that it stepped, if that shows its speed. Else 0.
    took: float = 0.0  # The round trip from its node's aggregator, if there is one.

    @classmethod
    def of(cls, result: Chunk | Reply) -> Self:
        if isinstance(result, Reply) or result.notes.restarted:
            return cls(result.seconds, 0)
        return cls(result.seconds, len(result.env_ids))


class Delivery(NamedTuple):
    """The answer of a worker, or of an aggregator for several. Workers go by their actor ids."""

    results: Results
    outcomes: dict[int, Receipt | Failure]
    size: int  # Bytes of the payloads, as they are sent.
    held: float = 0.0  # Seconds that the call spent in an aggregator.

    @classmethod
    def of(
        cls, job: Job, results: Results, outcomes: dict[int, Receipt | Failure], *, pack: bool
    ) -> Self:
        for _, result in results if pack else ():
            result.payload = job.pack(result.payload)
        return cls(results, outcomes, sum(_size(result.payload) for _, result in results))

    def unpacked(self, job: Job) -> Self:
        for _, result in self.results:
            result.payload = job.unpack(result.payload)
        return self


def unpacked(weights: Weights | HalvedMessage) -> Weights:
    return weights.unpack() if isinstance(weights, HalvedMessage) else weights


def shared(weights: Weights | HalvedMessage) -> Any:
    """One object in the store, which Ray copies once to each node that needs it.

    Small weights go inside each call instead, which saves two trips to the store.
    """
    return weights if _size(weights) < _INLINE_BYTES else ray.put(weights)


class WeightSender:
    """Shares each set of weights once for the learner's node, and once for all others."""

    def __init__(self, home: str | None, meter: Meter) -> None:
        self._home, self._meter = home, meter
        self._weights: Weights | None = None
        self._forms: dict[bool, tuple[Any, int]] = {}  # With their sizes, by whether packed.
        self._nodes_served: set[str | None] = set()

    def share(self, weights: Weights, node: str | None) -> Any:
        if weights is not self._weights:
            self._weights, self._forms, self._nodes_served = weights, {}, set()
        remote = node != self._home
        if (pack := remote and weights.coarse > 0) not in self._forms:
            form = HalvedMessage.of(weights) if pack else weights
            self._forms[pack] = shared(form), _size(form)
        argument, size = self._forms[pack]
        if node not in self._nodes_served or not isinstance(argument, ObjectRef):
            self._nodes_served.add(node)
            self._meter.add_bytes("weights", size, crosses_network=remote)
        return argument


def traceback_of(error: RayTaskError) -> str:
    """What Ray prints for it, less the coloured heading."""
    return str(error).partition("\n")[2]


def _size(value: Any) -> int:
    """Bytes in the arrays of a message."""
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
