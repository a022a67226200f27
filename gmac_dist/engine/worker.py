"""A worker: runs a job's collector, and accounts for its time. Also a pool in one process."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import sleep
from typing import Any

from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Chunk, Reply, Weights
from gmac_dist.engine.metering import Meter, Stopwatch, peak_gpu_memory_mb
from gmac_dist.engine.output import CopiedOutput, Output
from gmac_dist.engine.pool import PoolLog, split_envs
from gmac_dist.heartbeat import heartbeat
from gmac_dist.machine import peak_memory_mb

_LONGEST_NAP = 0.5  # Seconds.


class Worker:
    def __init__(
        self, job: Job, device: str, threads: int, delay: float = 0.0, output: Output | None = None
    ) -> None:
        """`delay` is the seconds per chunk that make this worker a straggler."""
        self._collector, self._delay = job.collector(device, threads), delay
        self._watch, self._output, self._env_ids = Stopwatch(), output or CopiedOutput(), range(0)

    def assign(self, env_ids: range, generation: int) -> None:
        """Start new episodes in `env_ids`, in place of any that this worker had."""
        self.close()
        self._env_ids = env_ids
        if env_ids:
            with self._output.listening():
                self._collector.assign(env_ids, generation)
        self._watch = Stopwatch()

    def collect(self, weights: Weights) -> Chunk:
        self._load(weights)
        if self._delay:
            self._sleep()
        with self._output.listening():
            collected = self._collector.collect(self._watch)
        memory = peak_memory_mb(), peak_gpu_memory_mb(self._collector.device)
        seconds = self._watch.take()
        return Chunk(weights.version, *collected, seconds, *memory, printed=self.take_printed())

    def take_printed(self) -> str:
        mark = f"[envs {self._env_ids.start}-{self._env_ids.stop - 1}]"
        return "".join(f"{mark} {line}\n" for line in self._output.take().splitlines())

    def answer(self, weights: Weights, request: Any) -> Reply:
        self._load(weights)
        payload = self._collector.answer(request)
        self._watch.lap("learning")
        return Reply(payload, self._watch.take())

    def close(self) -> None:
        self._collector.close()

    def _sleep(self) -> None:
        naps = math.ceil(self._delay / _LONGEST_NAP)
        for _ in range(naps):
            sleep(self._delay / naps)
            heartbeat.beat()
        self._watch.lap("delay")

    def _load(self, weights: Weights) -> None:
        self._watch.lap("waiting")
        self._collector.load(weights)
        self._watch.lap("transfer")


class LocalPool:
    """Workers that run in the caller's process, at the moment they are asked."""

    settled = True

    def __init__(self, job: Job, device: str, threads: int, generation: int, size: int = 1) -> None:
        self._workers = [Worker(job, device, threads) for _ in range(size)]
        parts = split_envs(job.settings.envs, [1] * size)
        for worker, env_ids in zip(self._workers, parts, strict=True):
            worker.assign(env_ids, generation)
        self.generation, self.meter = generation + 1, Meter()
        self._results: deque[tuple[int, Any]] = deque()

    def idle(self) -> list[int]:
        busy = {worker for worker, _ in self._results}
        return [worker for worker in range(len(self._workers)) if worker not in busy]

    @property
    def in_flight(self) -> int:
        return len(self._results)

    def collect(self, workers: Sequence[int], weights: Weights) -> None:
        for worker in workers:
            self._call(worker, partial(self._workers[worker].collect, weights))

    def ask(self, requests: Mapping[int, Any], weights: Weights) -> None:
        for worker, request in requests.items():
            self._call(worker, partial(self._workers[worker].answer, weights, request))

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        return self._results.popleft() if self._results else None

    def describe(self) -> list[dict[str, Any]]:
        return []

    def take_log(self) -> PoolLog:
        return PoolLog(printed="".join(worker.take_printed() for worker in self._workers))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, worker: int, work: Callable[[], Chunk | Reply]) -> None:
        with self.meter.phase("waiting"):
            result = work()
        self.meter.add_worker_seconds(result.seconds)
        self._results.append((worker, result))
