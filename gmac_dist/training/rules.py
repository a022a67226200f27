"""Update rules: how a batch of chunks changes the weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.loss import LOSS_METRICS, Samples
from gmac_dist.config import Settings
from gmac_dist.rl.noise import Purpose
from gmac_dist.rl.objectives import standardize
from gmac_dist.training.graphs import CALLS_UNTIL_CAPTURED, graphed
from gmac_dist.training.messages import Chunk, Gradient, Share, Weights
from gmac_dist.training.optimizer import Optimizer
from gmac_dist.training.pool import Pool
from gmac_dist.training.replica import Replica
from gmac_dist.training.rollout import Rollout

UPDATE_METRICS = (*LOSS_METRICS, "grad_norm", "explained_variance")
Batch = Sequence[tuple[int, Chunk]]


def minibatches(length: int, copies: int, settings: Settings, version: int) -> Iterator[np.ndarray]:
    """Rows of a time-major batch, for every epoch. Each epoch takes each row once.

    Each minibatch takes equally from all copies, so gradient workers get equal, steady shares.
    With an LSTM it takes whole copies instead, and stays time-major.
    """
    generator = np.random.default_rng([settings.seed, version, Purpose.MINIBATCH])
    rows = np.arange(length * copies).reshape(length, copies)
    size = settings.minibatch or rows.size
    for _ in range(settings.epochs):
        if settings.lstm:
            shuffled, count = (
                generator.permutation(rows, axis=1),
                math.ceil(copies / (size // length)),
            )
            yield from (part.ravel() for part in np.array_split(shuffled, count, axis=1))
        else:
            shuffled = generator.permuted(generator.permuted(rows, axis=0), axis=1)
            yield from np.array_split(shuffled.ravel(), math.ceil(rows.size / size))


class UpdateRule(ABC):
    def __init__(self, replica: Replica, optimizer: Optimizer, pool: Pool) -> None:
        self._replica, self._optimizer, self._pool = replica, optimizer, pool
        self._settings = replica.settings

    @abstractmethod
    def update(self, batch: Batch, version: int) -> np.ndarray:
        """Train on the batch, and return the means of `UPDATE_METRICS`."""

    def rehearse(self) -> None:
        """Have a GPU load its kernels and capture its graphs. This spoils the training state."""
        self._optimizer.step()


class TrainOnRollouts(UpdateRule):
    def __init__(self, replica: Replica, optimizer: Optimizer, pool: Pool) -> None:
        super().__init__(replica, optimizer, pool)
        self._step = graphed(self._descend, replica.model)

    def update(self, batch: Batch, version: int) -> np.ndarray:
        stale = any(chunk.version != version for _, chunk in batch)
        return self._train([chunk.payload for _, chunk in batch], stale, version)

    def rehearse(self) -> None:
        blank = self._replica.blank_rollout()
        for _ in range(CALLS_UNTIL_CAPTURED):
            self._train([blank], self._settings.schedule != "sync", version=0)

    def _train(self, rollouts: list[Rollout], stale: bool, version: int) -> np.ndarray:
        samples, fit = self._replica.prepare(rollouts, stale=stale)
        length = self._settings.rollout
        parts = list(
            minibatches(length, len(samples.advantages) // length, self._settings, version)
        )
        if len(parts) == 1:
            metrics = [self._step(*samples)[0]]
        else:
            order = torch.from_numpy(np.concatenate(parts)).to(self._replica.device)
            splits = order.split([len(rows) for rows in parts])
            metrics = [self._step(*samples.select(rows))[0] for rows in splits]
        return np.append(torch.stack(metrics).mean(0).cpu().numpy(), float(fit))

    def _descend(self, *fields: Tensor) -> tuple[Tensor]:
        samples = Samples(*fields)
        if self._settings.normalize_advantages:
            samples = samples._replace(advantages=standardize(samples.advantages))
        metrics = self._replica.backward(samples)
        return (torch.cat([metrics, self._optimizer.step().unsqueeze(0)]),)


class ApplyGradients(UpdateRule):
    """One optimiser step on the mean of the gradients that the chunks carry."""

    def update(self, batch: Batch, version: int) -> np.ndarray:
        metrics = self._apply([chunk.payload for _, chunk in batch])
        return np.append(metrics, self._explained_variance(batch))

    def _apply(self, gradients: Sequence[Gradient]) -> np.ndarray:
        counts = [gradient.samples for gradient in gradients]
        total = self._replica.flat.gradient.zero_()
        for gradient in gradients:
            values = torch.tensor(gradient.values, device=total.device)
            total.add_(values, alpha=gradient.samples / sum(counts))
        metrics = np.average([gradient.metrics for gradient in gradients], 0, counts)
        return np.append(metrics, float(self._optimizer.step()))

    @staticmethod
    def _explained_variance(batch: Batch) -> float:
        return sum(chunk.notes.explained_variance or 0 for _, chunk in batch) / len(batch)


class GradientRounds(ApplyGradients):
    """For each minibatch, one round of gradients from the workers that hold its samples."""

    def update(self, batch: Batch, version: int) -> np.ndarray:
        advantages = np.concatenate([chunk.payload.advantages for _, chunk in batch], axis=1)
        metrics = []
        for rows in minibatches(len(advantages), advantages.shape[1], self._settings, version):
            weights = Weights(version, self._replica.flat.values.cpu().numpy())
            for worker, share in self._shares(batch, advantages, rows):
                self._pool.differentiate(worker, weights, share)
            if gradients := self._gather():
                metrics.append(self._apply(gradients))
        means = np.mean(metrics, 0) if metrics else np.zeros(len(UPDATE_METRICS) - 1)
        return np.append(means, self._explained_variance(batch))

    def _shares(
        self, batch: Batch, advantages: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[int, Share]]:
        chosen = advantages.ravel()[rows]
        if self._settings.normalize_advantages:
            chosen = standardize(torch.from_numpy(chosen)).numpy()
        times, columns = np.divmod(rows, advantages.shape[1])
        for worker, chunk in batch:
            width = len(chunk.slots)
            if (own := (columns >= 0) & (columns < width)).any():
                yield worker, Share(times[own] * width + columns[own], chosen[own])
            columns = columns - width

    def _gather(self) -> list[Gradient]:
        """In a fixed order, so that rounding does not depend on who was first."""
        results = {}
        while self._pool.in_flight:
            if result := self._pool.receive(timeout=1.0):
                worker, results[worker] = result
        return [results[worker] for worker in sorted(results)]


def build_rule(replica: Replica, optimizer: Optimizer, pool: Pool) -> UpdateRule:
    settings = replica.settings
    if settings.send == "rollouts":
        return TrainOnRollouts(replica, optimizer, pool)
    rule = GradientRounds if settings.minibatch_rounds else ApplyGradients
    return rule(replica, optimizer, pool)
