"""Workers take the gradients, and the learner applies them."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import torch

from gmac_dist.actor_critic.rules.base import STEP_METRICS, ActorCriticRule, minibatches
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.rl.objectives import standardize
from gmac_dist.training.messages import Gradient, Share, Weights
from gmac_dist.training.pool import Pool
from gmac_dist.training.seams import Batch, Metrics


class ApplyGradients(ActorCriticRule):
    """One optimiser step on the mean of the gradients that the chunks carry."""

    def train(self, batch: Batch, version: int) -> Metrics:
        steps = [self._apply(gradients) for gradients in self._rounds(batch, version) if gradients]
        means = dict(zip(STEP_METRICS, np.mean(steps, 0).tolist(), strict=True)) if steps else {}
        fit = fmean(chunk.notes.explained_variance for _, chunk in batch)
        return means | {"explained_variance": fit}

    def _rounds(self, batch: Batch, version: int) -> Iterator[list[Gradient]]:
        yield [chunk.payload for _, chunk in batch]

    def _apply(self, gradients: Sequence[Gradient]) -> np.ndarray:
        counts = [gradient.samples for gradient in gradients]
        total = self.replica.flat.gradient.zero_()
        for gradient in gradients:
            values = torch.tensor(gradient.values, device=total.device)
            total.add_(values, alpha=gradient.samples / sum(counts))
        metrics = np.average([gradient.metrics for gradient in gradients], 0, counts)
        return np.append(metrics, float(self.optimizer.step()))


class GradientRounds(ApplyGradients):
    """For each minibatch, one round of gradients from the workers that hold its samples."""

    def __init__(self, setup: Setup, device: str, pool: Pool) -> None:
        super().__init__(setup, device)
        self._pool = pool

    def _rounds(self, batch: Batch, version: int) -> Iterator[list[Gradient]]:
        advantages = np.concatenate([chunk.payload.advantages for _, chunk in batch], axis=1)
        for rows in minibatches(len(advantages), advantages.shape[1], self.settings, version):
            weights = Weights(version, self.weights())
            for worker, share in self._shares(batch, advantages, rows):
                self._pool.differentiate(worker, weights, share)
            yield self._gather()

    def _shares(
        self, batch: Batch, advantages: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[int, Share]]:
        chosen = advantages.ravel()[rows]
        if self.settings.normalize_advantages:
            chosen = standardize(torch.from_numpy(chosen)).numpy()
        times, columns = np.divmod(rows, advantages.shape[1])
        for worker, chunk in batch:
            width = chunk.payload.advantages.shape[1]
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
