"""What the actor-critic's update rules share: the model, its optimiser and its statistics."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from gmac_dist.actor_critic.forecasts import Scorecard
from gmac_dist.actor_critic.normalizers import RunningStatistics
from gmac_dist.actor_critic.replica import Replica
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.agent.loss import LOSS_METRICS
from gmac_dist.config import Settings
from gmac_dist.rl.calibration import Calibration
from gmac_dist.rl.noise import Purpose
from gmac_dist.training.optimizer import Optimizer
from gmac_dist.training.seams import Batch, Metrics, UpdateRule

STEP_METRICS = (*LOSS_METRICS, "grad_norm")
METRICS = (*STEP_METRICS, "explained_variance", *Calibration._fields)


class ActorCriticRule(UpdateRule):
    def __init__(self, setup: Setup, device: str) -> None:
        self.settings, self.replica = setup.settings, Replica(setup, device)
        self.model = model = self.replica.model
        self.device, self.precision = model.device, model.torso_dtype
        self.optimizer = Optimizer(self.replica.flat, setup.settings)
        self._statistics, self._scorecard = RunningStatistics(model.scaling), Scorecard(model)
        self.parts = {"model": model, "optimizer": self.optimizer, "statistics": self._statistics}

    @abstractmethod
    def train(self, batch: Batch, version: int) -> Metrics: ...

    def update(self, batch: Batch, version: int, lr: float) -> Metrics:
        self.optimizer.lr.fill_(lr)
        metrics, notes = self.train(batch, version), [chunk.notes for _, chunk in batch]
        self._statistics.absorb(notes)
        self._scorecard.add(forecast for note in notes for forecast in note.forecasts)
        return metrics if self.settings.has_critic else _without_critic(metrics)

    def weights(self) -> np.ndarray:
        return self.replica.flat.values.cpu().numpy()

    def rehearse(self) -> None:
        self.optimizer.step()

    def diagnose(self) -> Metrics:
        calibration = self._scorecard.calibration()
        return calibration._asdict() if calibration else {}


def _without_critic(metrics: Metrics) -> Metrics:
    return {
        name: v for name, v in metrics.items() if name not in ("critic_loss", "explained_variance")
    }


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
