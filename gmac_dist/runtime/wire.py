"""The learner's end of the traffic with its workers: sharing weights, and taking in results."""

from typing import Any

import ray
from ray import ObjectRef

from gmac_dist.runtime.compression import PackedRollout
from gmac_dist.runtime.placement import Seat
from gmac_dist.training.messages import Chunk, Gradient, Weights
from gmac_dist.training.timing import Meter

_INLINE_BYTES = 96_000  # Ray inlines arguments up to 100 KB.


class Wire:
    def __init__(self, learner: Seat, meter: Meter) -> None:
        self._home, self._meter = learner.node, meter
        self._shared: tuple[Weights, ObjectRef] | None = None
        self._nodes_served: set[str | None] = set()

    def is_remote(self, seat: Seat) -> bool:
        return seat.node != self._home

    def share(self, weights: Weights, seat: Seat) -> ObjectRef | Weights:
        """One object per set of weights, which Ray then copies once to each node that needs it.

        Small weights go inside the call instead, which saves two trips to the object store.
        """
        if weights.values.nbytes < _INLINE_BYTES:
            self._meter.add_bytes("weights", _size(weights), crosses_network=self.is_remote(seat))
            return weights
        if self._shared is None or self._shared[0] is not weights:
            self._shared, self._nodes_served = (weights, ray.put(weights)), set()
        if seat.node not in self._nodes_served:
            self._nodes_served.add(seat.node)
            self._meter.add_bytes("weights", _size(weights), crosses_network=self.is_remote(seat))
        return self._shared[1]

    def unpack(self, result: Chunk | Gradient, seat: Seat) -> Chunk | Gradient:
        payload = result.payload if isinstance(result, Chunk) else result
        self._meter.add_bytes("payload", _size(payload), crosses_network=self.is_remote(seat))
        if isinstance(result, Chunk) and isinstance(payload, PackedRollout):
            result.payload = payload.unpack()
        return result


def _size(value: Any) -> int:
    """Bytes in the arrays of a message."""
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
