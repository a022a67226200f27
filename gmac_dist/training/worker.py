"""A worker: runs a job's collector, and accounts for its time and memory."""

from time import sleep

from gmac_dist.machine import peak_memory_mb
from gmac_dist.training import gpu
from gmac_dist.training.job import Job
from gmac_dist.training.messages import Chunk, Gradient, Share, Weights
from gmac_dist.training.timing import Stopwatch


class Worker:
    def __init__(self, job: Job, device: str, threads: int, delay: float = 0.0) -> None:
        """`delay` is the seconds per chunk that make this worker a straggler."""
        self._collector, self._delay = job.collector(device, threads), delay
        self._watch, self._slots = Stopwatch(), range(0)

    def assign(self, slots: range, generation: int) -> None:
        """Start new episodes in `slots`, in place of any that this worker had."""
        self.close()
        if slots:
            self._collector.assign(slots, generation)
        self._watch, self._slots = Stopwatch(), slots

    def collect(self, weights: Weights) -> Chunk:
        self._load(weights)
        if self._delay:
            sleep(self._delay)
            self._watch.lap("delay")
        collected = self._collector.collect(self._watch)
        memory = peak_memory_mb(), gpu.peak_memory_mb(self._collector.device)
        return Chunk(weights.version, self._slots, *collected, self._watch.take(), *memory)

    def differentiate(self, weights: Weights, share: Share) -> Gradient:
        self._load(weights)
        gradient = self._collector.differentiate(share)
        self._watch.lap("learning")
        return gradient._replace(seconds=self._watch.take())

    def close(self) -> None:
        self._collector.close()

    def _load(self, weights: Weights) -> None:
        self._watch.lap("waiting")
        self._collector.load(weights)
        self._watch.lap("transfer")
