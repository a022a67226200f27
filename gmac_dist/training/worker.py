"""A worker: plays its slots, and returns the rollout or what the loss makes of it."""

from time import sleep

import torch

from gmac_dist.agent.loss import Samples
from gmac_dist.agent.model import to_array
from gmac_dist.machine import peak_memory_mb
from gmac_dist.rl.noise import Purpose, slot_keys
from gmac_dist.training import gpu
from gmac_dist.training.graphs import graphed
from gmac_dist.training.messages import Chunk, Gradient, HeldBatch, Job, Share, Weights
from gmac_dist.training.replica import Replica
from gmac_dist.training.sampler import Sampler
from gmac_dist.training.timing import Stopwatch


class Worker:
    def __init__(self, job: Job, device: str, threads: int, delay: float = 0.0) -> None:
        """`delay` is the seconds per chunk that make this worker a straggler."""
        self._job, self._threads, self._delay = job, threads, delay
        self._replica = replica = Replica(job, device)
        self._backward = graphed(lambda *s: (replica.backward(Samples(*s)),), replica.model)
        self._watch = Stopwatch()
        self._sampler: Sampler | None = None
        self._slots, self._generation = range(0), 0
        self._held: Samples | None = None

    def assign(self, slots: range, generation: int) -> None:
        """Start new episodes in `slots`, in place of any that this worker had."""
        if (slots, generation) == (self._slots, self._generation):
            return
        self.close()
        if slots:
            keys = slot_keys(self._job.settings.seed, slots, generation, Purpose.TRAINING)
            self._sampler = Sampler(self._job, self._replica.model, slots, keys, self._threads)
        self._slots, self._generation = slots, generation
        self._watch = Stopwatch()

    def collect(self, weights: Weights) -> Chunk:
        assert self._sampler is not None
        settings = self._job.settings
        self._load(weights)
        if self._delay:
            sleep(self._delay)
            self._watch.lap("delay")
        rollout, notes = self._sampler.sample(self._watch)
        chunk = Chunk(weights.version, self._slots, rollout.rewards.size, rollout, notes)
        if settings.send == "gradients":
            samples, fit = self._replica.prepare([rollout], stale=False)
            notes.explained_variance = float(fit)
            if settings.minibatch_rounds:
                self._held = samples
                chunk.payload = HeldBatch(to_array(samples.advantages.view(settings.rollout, -1)))
            else:
                chunk.payload = self._gradient(samples)
            self._watch.lap("learning")
        chunk.seconds, chunk.peak_memory_mb = self._watch.take(), peak_memory_mb()
        chunk.peak_gpu_memory_mb = gpu.peak_memory_mb(self._replica.device)
        return chunk

    def differentiate(self, weights: Weights, share: Share) -> Gradient:
        """The gradient on a part of the batch that the last `collect` held back."""
        assert self._held is not None
        self._load(weights)
        rows, advantages = (torch.tensor(part, device=self._replica.device) for part in share)
        gradient = self._gradient(self._held.select(rows)._replace(advantages=advantages))
        self._watch.lap("learning")
        return gradient._replace(seconds=self._watch.take())

    def close(self) -> None:
        if self._sampler is not None:
            self._sampler.close()
        self._sampler, self._held, self._slots = None, None, range(0)

    def _load(self, weights: Weights) -> None:
        self._watch.lap("waiting")
        self._replica.flat.load(weights.values)
        self._watch.lap("transfer")

    def _gradient(self, samples: Samples) -> Gradient:
        (metrics,) = self._backward(*samples)
        values = to_array(self._replica.flat.gradient)
        return Gradient(values, len(samples.advantages), to_array(metrics))
