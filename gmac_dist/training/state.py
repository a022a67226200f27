"""The arrays that training changes: weights, optimiser moments and running statistics."""

from dataclasses import asdict

import numpy as np

from gmac_dist.agent.model import ActorCritic
from gmac_dist.training.messages import Job, Snapshot
from gmac_dist.training.normalizers import RunningStatistics
from gmac_dist.training.optimizer import Optimizer
from gmac_dist.training.replica import Replica
from gmac_dist.training.tally import Tally


class TrainingState:
    def __init__(self, job: Job, device: str) -> None:
        self.replica = Replica(job, device)
        self.optimizer = Optimizer(self.replica.flat, job.settings)
        self.statistics = RunningStatistics(self.replica.model.scaling)
        self._parts: dict[str, ActorCritic | Optimizer | RunningStatistics] = {
            "model": self.replica.model,
            "optimizer": self.optimizer,
            "statistics": self.statistics,
        }

    def export(self) -> dict[str, np.ndarray]:
        return {
            f"{prefix}/{name}": array
            for prefix, part in self._parts.items()
            for name, array in part.export().items()
        }

    def restore(self, snapshot: Snapshot) -> None:
        for prefix, part in self._parts.items():
            part.restore(snapshot.section(prefix))


def initial_snapshot(job: Job) -> Snapshot:
    """A run before its first step."""
    return Snapshot(TrainingState(job, "cpu").export(), asdict(Tally()))
