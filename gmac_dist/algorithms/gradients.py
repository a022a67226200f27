"""`--send gradients`: workers take the gradients, and the learner applies them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from gmac_dist.algorithms.base import Setup
from gmac_dist.algorithms.statistics import weighted_means
from gmac_dist.algorithms.update import ActorCriticRule, minibatches, standardize
from gmac_dist.engine.flat import copy_into
from gmac_dist.engine.job import Chunks, Metrics
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.pool import Pool


class Gradient(NamedTuple):
    """The gradient of the mean loss over `samples` steps, with the loss's metrics."""

    values: np.ndarray
    samples: int
    metrics: Metrics
    coarse: int = 0  # How many of the first values were computed in bfloat16.

    @classmethod
    def mean(cls, gradients: Sequence[Self]) -> Self:
        """The gradient over all their steps."""
        if len(gradients) == 1:
            return gradients[0]
        samples, values = sum(g.samples for g in gradients), np.zeros_like(gradients[0].values)
        for gradient in gradients:
            values += gradient.samples / samples * gradient.values
        metrics = weighted_means([(g.metrics, g.samples) for g in gradients])
        return cls(values, samples, metrics, min(g.coarse for g in gradients))


class HeldBatch(NamedTuple):
    """Stands for a batch that stays on its worker, which then gives gradients of minibatches."""

    advantages: np.ndarray  # [rows, columns], see `Replica.rows`


class MinibatchShare(NamedTuple):
    """A worker's part of a minibatch."""

    rows: np.ndarray
    advantages: np.ndarray


class ApplyGradients(ActorCriticRule):
    """One optimiser step on the mean of the gradients that the chunks carry."""

    def train(self, chunks: Chunks, version: int) -> Metrics:
        steps = [self._apply(gradients) for gradients in self._rounds(chunks, version) if gradients]
        of_chunks = [(chunk.notes.measurements.metrics, chunk.workers) for _, chunk in chunks]
        return weighted_means([(step, 1) for step in steps]) | weighted_means(of_chunks)

    def _rounds(self, chunks: Chunks, version: int) -> Iterator[list[Gradient]]:
        yield [chunk.payload for _, chunk in chunks]

    def _apply(self, gradients: Sequence[Gradient]) -> Metrics:
        gradient = Gradient.mean(gradients)
        copy_into(self.replica.flat.gradient, gradient.values)
        return gradient.metrics | {"grad_norm": float(self.optimizer.step())}


class GradientRounds(ApplyGradients):
    """For each minibatch, one round of gradients from the workers that hold its steps."""

    def __init__(self, setup: Setup, device: str, pool: Pool) -> None:
        super().__init__(setup, device)
        self._pool = pool

    def _rounds(self, chunks: Chunks, version: int) -> Iterator[list[Gradient]]:
        advantages = np.concatenate([chunk.payload.advantages for _, chunk in chunks], axis=1)
        for rows in minibatches(len(advantages), advantages.shape[1], self.settings, version):
            weights = Weights(version, self.weights(), self.steps, self.coarse)
            self._pool.ask(dict(self._shares(chunks, advantages, rows)), weights)
            yield self._gather()

    def _shares(
        self, chunks: Chunks, advantages: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[int, MinibatchShare]]:
        chosen = advantages.ravel()[rows]
        if self.settings.normalize_advantages:
            chosen = standardize(torch.from_numpy(chosen)).numpy()
        times, columns = np.divmod(rows, advantages.shape[1])
        for worker, chunk in chunks:
            width = chunk.payload.advantages.shape[1]
            if (own := (columns >= 0) & (columns < width)).any():
                yield worker, MinibatchShare(times[own] * width + columns[own], chosen[own])
            columns = columns - width

    def _gather(self) -> list[Gradient]:
        """Waits for the gradients, and sorts them by worker so that rounding is repeatable."""
        replies = {}
        while self._pool.in_flight:
            if result := self._pool.receive(timeout=1.0):
                worker, replies[worker] = result
        return [replies[worker].payload for worker in sorted(replies)]
