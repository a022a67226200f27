"""A worker's side of training: it collects a rollout, and sends it or its gradient."""

import math
from collections import deque
from contextlib import ExitStack

import torch

from gmac_dist.algorithms.base import Batch, Setup
from gmac_dist.algorithms.gradients import Gradient, HeldBatch, MinibatchShare
from gmac_dist.algorithms.sampler import EpisodeSampler, Sampler
from gmac_dist.algorithms.update import Replica, mean_metrics
from gmac_dist.config import Settings
from gmac_dist.engine.job import Collected, Collector
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.engine.pool import split_envs
from gmac_dist.networks.network import to_array
from gmac_dist.rl.noise import Purpose, env_keys


class RolloutCollector(Collector):
    def __init__(self, setup: Setup, device: str, threads: int) -> None:
        self._setup, self._threads = setup, threads
        self._replica = replica = Replica(setup, device)
        self.device = replica.device
        self._backward = replica.captured(self._backward_pass, [replica.flat.gradient])
        self._samplers: deque[Sampler] = deque()
        self._held: Batch | None = None

    def assign(self, env_ids: range, generation: int) -> None:
        settings = self._setup.settings
        kind = EpisodeSampler if settings.whole_episodes else Sampler
        for group in _groups(env_ids, settings):
            keys = env_keys(settings.seed, group, generation, Purpose.TRAINING)
            self._samplers.append(
                kind(self._setup.task, settings, self._replica.model, group, keys, self._threads)
            )

    def load(self, weights: Weights) -> None:
        self._replica.flat.load(weights.values)
        self._replica.set_progress(weights.steps)

    def collect(self, watch: Stopwatch) -> Collected:
        settings, collected = self._setup.settings, self._samplers[0].sample(watch)
        self._samplers.rotate(-1)
        if settings.send == "rollouts":
            return collected
        batch, metrics = self._replica.prepare([collected.payload], stale=False)
        collected.notes.measurements.metrics = mean_metrics([metrics])
        payload: HeldBatch | Gradient
        if settings.minibatch_rounds:
            self._held = batch
            payload = HeldBatch(to_array(batch.advantages.view(self._replica.rows, -1)))
        else:
            payload = self._gradient(batch)
        watch.lap("learning")
        return collected._replace(payload=payload)

    def answer(self, share: MinibatchShare) -> Gradient:
        assert self._held is not None
        rows, advantages = (torch.tensor(part, device=self.device) for part in share)
        return self._gradient(self._held.select(rows)._replace(advantages=advantages))

    def close(self) -> None:
        self._held = None
        with ExitStack() as stack:  # Closes all, even if one raises.
            while self._samplers:
                stack.callback(self._samplers.pop().close)

    def _backward_pass(self, *fields: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._replica.backward(Batch(*fields))

    def _gradient(self, batch: Batch) -> Gradient:
        metrics = mean_metrics([self._backward(*batch)])
        flat = self._replica.flat
        return Gradient(to_array(flat.gradient), len(batch.advantages), metrics, flat.coarse)


def _groups(env_ids: range, settings: Settings) -> list[range]:
    """Under `async`, environments that would overfill a batch are stepped in groups, in turn."""
    batch = settings.batch or 0
    if settings.schedule != "async" or settings.whole_episodes or batch < settings.rollout:
        return [env_ids]
    most = math.ceil(batch / settings.rollout)
    parts = split_envs(len(env_ids), [1] * math.ceil(len(env_ids) / most))
    return [env_ids[part.start : part.stop] for part in parts]
