"""The critic's forecasts during training, checked against the returns that really followed."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from gmac_dist.algorithms.rollout import Rollout
from gmac_dist.networks.model import ActorCritic
from gmac_dist.rl.calibration import Calibration, calibration, horizon
from gmac_dist.rl.mixture import GaussianMixture

_WINDOW = 256


class Forecast(NamedTuple):
    """A critic's prediction, and the return that followed it.

    The return is `earned`, plus a weighted sample of `rest` if it was truncated. The fields are
    lists, because an array that the learner kept would hold its whole chunk in the object store.
    """

    prediction: list[float]
    reward_gain: float  # Gives the units of the prediction.
    earned: float
    rest: list[float]  # The prediction where the return was cut short.
    rest_weight: float


class OpenForecasts:
    """One forecast per environment, followed across rollouts until its return is known."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._predictions = np.zeros((num_envs, 1), np.float32)
        self._gains, self._earned = np.zeros((2, num_envs))
        self._waited = np.zeros(num_envs, int)

    def follow(self, rollout: Rollout, reward_gain: float) -> list[Forecast]:
        """Follows the forecasts through a rollout, and returns those whose return is now known."""
        length, starting = len(rollout.rewards), self._waited == 0
        self._predictions = np.where(starting[:, None], rollout.predictions[0], self._predictions)
        self._gains[starting], self._earned[starting] = reward_gain, 0

        waited = self._waited + np.arange(length)[:, None]
        discounts = self._gamma**waited
        cut = (rollout.truncated & ~rollout.terminated) | (waited >= horizon(self._gamma))
        stops = cut | rollout.terminated
        # A terminating step pays its reward. At a cut, the critic's own forecast takes over.
        paying = (stops.cumsum(0) == stops) & ~cut
        self._earned += (discounts * rollout.rewards * paying).sum(0)
        settled, last = stops.any(0), stops.argmax(0)
        self._waited = np.where(settled, 0, self._waited + length)

        columns = np.flatnonzero(settled & ~(starting & ~rollout.used[0]))
        at = last[columns], columns
        rest = discounts[at] * cut[at] / reward_gain
        own = (field[columns].tolist() for field in (self._predictions, self._gains, self._earned))
        return list(map(Forecast, *own, rollout.predictions[at].tolist(), rest.tolist()))


class CalibrationTracker:
    """The calibration of the latest forecasts."""

    def __init__(self, model: ActorCritic) -> None:
        self._model, self._generator = model, torch.Generator().manual_seed(0)
        self._latest: deque[Forecast] = deque(maxlen=_WINDOW)

    def add(self, forecasts: Iterable[Forecast]) -> None:
        self._latest.extend(forecasts)

    def calibration(self) -> Calibration | None:
        if not self._latest:
            return None
        predictions, gains, earned, rest, weights = (
            torch.tensor(field, dtype=torch.float32) for field in zip(*self._latest, strict=True)
        )
        tails = self._distribution(rest).sample(1, self._generator).squeeze(-1)
        forecasts = self._distribution(predictions).scaled(1 / gains.unsqueeze(-1))
        return calibration(forecasts, earned + weights * tails)

    @torch.no_grad()
    def _distribution(self, predictions: torch.Tensor) -> GaussianMixture:
        parts = self._model.critic.distribution(predictions.to(self._model.device))
        return GaussianMixture(*(part.cpu() for part in parts))
