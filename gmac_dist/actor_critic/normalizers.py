"""The running statistics behind the model's scaling, pooled over all workers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from gmac_dist.agent.scaling import Scaling
from gmac_dist.rl.moments import Moments
from gmac_dist.training.messages import Notes


class RunningStatistics:
    def __init__(self, scaling: Scaling) -> None:
        self._scaling = scaling
        self._moments = {"observations": Moments.empty(), "returns": Moments.empty()}

    def absorb(self, notes: Sequence[Notes]) -> None:
        """Call after an update, so that a batch is trained on as it was seen while acting."""
        if fresh := [note.observations for note in notes if note.observations.count]:
            self._moments["observations"] = sum(fresh, self._moments["observations"])
            self._scaling.fit_observations(self._moments["observations"])
        if fresh := [note.returns for note in notes if note.returns.count]:
            self._moments["returns"] = sum(fresh, self._moments["returns"])
            self._scaling.fit_returns(self._moments["returns"])

    def export(self) -> dict[str, np.ndarray]:
        return {
            f"{kind}/{name}": np.asarray(value, np.float64)
            for kind, moments in self._moments.items()
            for name, value in asdict(moments).items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for kind in self._moments:
            count, mean, variance = (arrays[f"{kind}/{n}"] for n in ("count", "mean", "variance"))
            self._moments[kind] = Moments(float(count), mean, variance)
