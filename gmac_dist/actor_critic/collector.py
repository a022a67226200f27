"""Plays a worker's slots, and gives the rollout or what the loss makes of it."""

import torch

from gmac_dist.actor_critic.replica import Replica
from gmac_dist.actor_critic.sampler import Sampler
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.actor_critic.whole_episodes import EpisodeSampler
from gmac_dist.agent.loss import Samples
from gmac_dist.agent.network import to_array
from gmac_dist.rl.noise import Purpose, slot_keys
from gmac_dist.training.messages import Gradient, HeldBatch, Share, Weights
from gmac_dist.training.seams import Collected, Collector
from gmac_dist.training.timing import Stopwatch


class RolloutCollector(Collector):
    def __init__(self, setup: Setup, device: str, threads: int) -> None:
        self._setup, self._threads = setup, threads
        self._replica = replica = Replica(setup, device)
        self.device = replica.device
        self._backward = replica.graphed(lambda *fields: (replica.backward(Samples(*fields)),))
        self._sampler: Sampler | None = None
        self._held: Samples | None = None

    def assign(self, slots: range, generation: int) -> None:
        settings = self._setup.settings
        keys = slot_keys(settings.seed, slots, generation, Purpose.TRAINING)
        kind = EpisodeSampler if settings.whole_episodes else Sampler
        self._sampler = kind(self._setup, self._replica.model, slots, keys, self._threads)

    def load(self, weights: Weights) -> None:
        self._replica.flat.load(weights.values)

    def collect(self, watch: Stopwatch) -> Collected:
        assert self._sampler is not None
        settings, collected = self._setup.settings, self._sampler.sample(watch)
        if settings.send == "rollouts":
            return collected
        samples, fit = self._replica.prepare([collected.payload], stale=False)
        collected.notes.explained_variance = float(fit)
        payload: HeldBatch | Gradient
        if settings.minibatch_rounds:
            self._held = samples
            payload = HeldBatch(to_array(samples.advantages.view(self._replica.rows, -1)))
        else:
            payload = self._gradient(samples)
        watch.lap("learning")
        return collected._replace(payload=payload)

    def differentiate(self, share: Share) -> Gradient:
        assert self._held is not None
        rows, advantages = (torch.tensor(part, device=self.device) for part in share)
        return self._gradient(self._held.select(rows)._replace(advantages=advantages))

    def close(self) -> None:
        if self._sampler is not None:
            self._sampler.close()
        self._sampler = self._held = None

    def _gradient(self, samples: Samples) -> Gradient:
        (metrics,) = self._backward(*samples)
        values = to_array(self._replica.flat.gradient)
        return Gradient(values, len(samples.advantages), to_array(metrics))
