"""The critic's forecasts during training, checked against the returns that really followed."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch

from gmac_dist.actor_critic.rollout import Rollout
from gmac_dist.agent.model import ActorCritic
from gmac_dist.rl.calibration import Calibration, calibration, horizon
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.training.messages import Forecast

_WINDOW = 256


class OpenForecasts:
    """One for each copy, followed over rollouts until its return is known. Then the next begins."""

    def __init__(self, copies: int, gamma: float) -> None:
        self._gamma = gamma
        self._predictions = np.zeros((copies, 1), np.float32)
        self._gains, self._earned = np.zeros((2, copies))
        self._waited = np.zeros(copies, int)

    def follow(self, rollout: Rollout, reward_gain: float) -> list[Forecast]:
        """The forecasts that this rollout settles."""
        length, fresh = len(rollout.rewards), self._waited == 0
        self._predictions = np.where(fresh[:, None], rollout.predictions[0], self._predictions)
        self._gains[fresh], self._earned[fresh] = reward_gain, 0

        waited = self._waited + np.arange(length)[:, None]
        discounts = self._gamma**waited
        cut = (rollout.truncated & ~rollout.terminated) | (waited >= horizon(self._gamma))
        stops = cut | rollout.terminated
        # A terminating step pays its reward. At a cut, the critic's own forecast takes over.
        paying = (stops.cumsum(0) == stops) & ~cut
        self._earned += (discounts * rollout.rewards * paying).sum(0)
        settled, last = stops.any(0), stops.argmax(0)
        self._waited = np.where(settled, 0, self._waited + length)

        columns = np.flatnonzero(settled)
        at = last[columns], columns
        rest = discounts[at] * cut[at] / reward_gain
        own = (field[columns].tolist() for field in (self._predictions, self._gains, self._earned))
        return list(map(Forecast, *own, rollout.predictions[at].tolist(), rest.tolist()))


class Scorecard:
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
