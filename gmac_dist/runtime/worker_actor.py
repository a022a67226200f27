"""A worker in a Ray process of its own."""

import os
from typing import Any

import ray
import torch
from ray.actor import ActorHandle
from ray.exceptions import RayTaskError

from gmac_dist.machine import keep_freed_memory, usable_cores
from gmac_dist.runtime.compression import PackedRollout
from gmac_dist.runtime.nodes import pinned_to
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Seat
from gmac_dist.training.messages import Chunk, Gradient, Share, Weights
from gmac_dist.training.worker import Worker


def spawn(actor_class: Any, seat: Seat) -> ActorHandle:
    options = {"num_cpus": seat.cpus, "num_gpus": seat.gpus} | pinned_to(seat.node)
    # Reporting every call to the dashboard would add to each round trip.
    return actor_class.options(**options, enable_task_events=False).remote()


def take_seat(seat: Seat) -> int:
    """Fit this process to its seat, and return its thread count."""
    threads = min(seat.threads, usable_cores())
    torch.set_num_threads(threads)
    keep_freed_memory()
    return threads


def traceback_of(error: RayTaskError) -> str:
    """What Ray prints for it, less the coloured heading."""
    return str(error).partition("\n")[2]


@ray.remote
class WorkerActor:
    """Built in `start` rather than `__init__`, so that a failure keeps its type and traceback."""

    def start(self, parcel: Parcel, seat: Seat, compress: bool, delay: float) -> int:
        job = parcel.open()
        self._worker = Worker(job, seat.device, take_seat(seat), delay)
        self._compress = compress
        return os.getpid()

    def assign(self, slots: range, generation: int) -> None:
        self._worker.assign(slots, generation)

    def collect(self, weights: Weights) -> Chunk:
        chunk = self._worker.collect(weights)
        if self._compress:
            chunk.payload = PackedRollout.of(chunk.payload)
        return chunk

    def differentiate(self, weights: Weights, share: Share) -> Gradient:
        return self._worker.differentiate(weights, share)
