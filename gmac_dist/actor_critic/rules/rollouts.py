"""The learner takes the gradient steps, on the rollouts that workers send."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gmac_dist.actor_critic.rollout import Rollout
from gmac_dist.actor_critic.rules.base import STEP_METRICS, ActorCriticRule, minibatches
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.agent.loss import Samples
from gmac_dist.rl.objectives import standardize
from gmac_dist.training.graphs import CALLS_UNTIL_CAPTURED
from gmac_dist.training.seams import Batch, Metrics


class TrainOnRollouts(ActorCriticRule):
    def __init__(self, setup: Setup, device: str) -> None:
        super().__init__(setup, device)
        self._step = self.replica.graphed(self._descend)

    def train(self, batch: Batch, version: int) -> Metrics:
        stale = any(chunk.version != version for _, chunk in batch)
        return self._train_on([chunk.payload for _, chunk in batch], stale, version)

    def rehearse(self) -> None:
        blank = self.replica.blank_rollout()
        for _ in range(CALLS_UNTIL_CAPTURED):
            self._train_on([blank], self.settings.schedule != "sync", version=0)

    def learn(self, samples: Samples, version: int) -> Metrics:
        """One optimiser step for each minibatch."""
        steps = [self._step(*part)[0] for part in self.split(samples, version)]
        return dict(zip(STEP_METRICS, torch.stack(steps).mean(0).tolist(), strict=True))

    def split(self, samples: Samples, version: int) -> Iterator[Samples]:
        """The minibatches of every epoch."""
        rows = self.replica.rows
        parts = list(minibatches(rows, len(samples.advantages) // rows, self.settings, version))
        if len(parts) == 1:
            return iter([samples])
        order = torch.from_numpy(np.concatenate(parts)).to(self.device)
        return map(samples.select, order.split(list(map(len, parts))))

    def _train_on(self, rollouts: list[Rollout], stale: bool, version: int) -> Metrics:
        samples, fit = self.replica.prepare(rollouts, stale=stale)
        return self.learn(samples, version) | {"explained_variance": float(fit)}

    def _descend(self, *fields: Tensor) -> tuple[Tensor]:
        samples = Samples(*fields)
        if self.settings.normalize_advantages:
            samples = samples._replace(advantages=standardize(samples.advantages))
        metrics = self.replica.backward(samples)
        return (torch.cat([metrics, self.optimizer.step().unsqueeze(0)]),)
