"""The normaliser's running statistics, pooled over all workers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gmac_dist.algorithms.forecasts import Forecast
from gmac_dist.algorithms.outliers import Outliers, largest_rewards, reward_limit
from gmac_dist.algorithms.rollout import RolloutBuffer, stack_frames
from gmac_dist.engine.job import Metrics
from gmac_dist.envs.observations import Layout
from gmac_dist.networks.network import to_array
from gmac_dist.networks.normalizer import Normalizer
from gmac_dist.rl.moments import Moments

_IMAGES_EVERY = 64  # Steps. Measuring every image would cost as much as acting on it.


@dataclass
class Measurements:
    """What a worker measures on a chunk, whether it sends a rollout or a gradient."""

    observations: Moments = field(default_factory=Moments.empty)
    returns: Moments = field(default_factory=Moments.empty)
    largest_rewards: np.ndarray = field(default_factory=lambda: np.zeros(0))
    forecasts: Sequence[Forecast] = ()
    metrics: Metrics = field(default_factory=dict)

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        return cls(
            sum((part.observations for part in parts), Moments.empty()),
            sum((part.returns for part in parts), Moments.empty()),
            largest_rewards(np.concatenate([part.largest_rewards for part in parts])),
            [forecast for part in parts for forecast in part.forecasts],
            weighted_means([(part.metrics, 1) for part in parts]),
        )


class RunningStatistics:
    def __init__(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._moments = {"observations": Moments.empty(), "returns": Moments.empty()}
        self._largest_rewards = np.zeros(0)

    def add_observations(self, measurements: Sequence[Measurements]) -> None:
        if new := [each.observations for each in measurements if each.observations.count]:
            self._moments["observations"] = sum(new, self._moments["observations"])
            self._normalizer.fit_observations(self._moments["observations"])

    def add_rewards(self, measurements: Sequence[Measurements]) -> None:
        if new := [each.returns for each in measurements if each.returns.count]:
            self._moments["returns"] = sum(new, self._moments["returns"])
            self._normalizer.fit_returns(self._moments["returns"])
            seen = [self._largest_rewards, *(each.largest_rewards for each in measurements)]
            self._largest_rewards = largest_rewards(np.concatenate(seen))
            self._normalizer.reward_limit.fill_(reward_limit(self._largest_rewards))

    def export(self) -> dict[str, np.ndarray]:
        return {"rewards/largest": self._largest_rewards} | {
            f"{kind}/{name}": np.asarray(value, np.float64)
            for kind, moments in self._moments.items()
            for name, value in asdict(moments).items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for kind in self._moments:
            count, mean, variance = (arrays[f"{kind}/{n}"] for n in ("count", "mean", "variance"))
            self._moments[kind] = Moments(float(count), mean, variance)
        self._largest_rewards = arrays.get("rewards/largest", np.zeros(0))
        # Format 1 kept a vector's mean within its offset.
        if "rewards/largest" not in arrays and (fitted := self._normalizer.vector_statistics()):
            mean = self._moments["observations"].mean[: len(fitted[0])]
            self._normalizer.move_centre(torch.tensor(mean))


def observation_moments(
    buffer: RolloutBuffer,
    used: np.ndarray,
    layout: Layout,
    phase: int,
    device: torch.device,
    outliers: Outliers,
) -> Moments:
    """The observations' moments. Images are sampled every `_IMAGES_EVERY` rows from `phase`."""
    length = len(used)

    def pixels(t: int) -> Tensor:
        frames, ages = (part[:, used[t]].to(device) for part in buffer.window(t, slice(None)))
        return stack_frames(frames, ages)[0]

    if layout.images and not layout.vectors:
        times = range(phase % _IMAGES_EVERY, length, _IMAGES_EVERY)
        return sum((_of_pixels(pixels(t)) for t in times if used[t].any()), Moments.empty())
    vectors = Moments.of(outliers.limit_observations(layout.vector_of(buffer.frames[:-1][used])))
    if not layout.images:
        return vectors
    # The last images stand in for those of all steps.
    last = buffer.frames[used.sum(0) - 1, np.arange(used.shape[1])]
    images = _of_pixels(torch.from_numpy(layout.pixels_of(last)))
    return Moments(
        vectors.count,
        np.append(vectors.mean, images.mean),
        np.append(vectors.variance, images.variance),
    )


def _of_pixels(pixels: Tensor) -> Moments:
    """Sums integers, which is exact, so the result is the same on every device."""
    whole = pixels.int()
    mean, square = (to_array(x.sum(0)) / len(whole) for x in (whole, whole * whole))
    return Moments(len(whole), mean, square - mean**2)


def weighted_means(rows: Sequence[tuple[Metrics, int]]) -> Metrics:
    """The weighted mean of each metric, over the rows that have it."""
    names = dict.fromkeys(name for metrics, _ in rows for name in metrics)
    found = {name: [(m[name], weight) for m, weight in rows if name in m] for name in names}
    return {
        n: sum(v * w for v, w in pairs) / sum(w for _, w in pairs) for n, pairs in found.items()
    }
