"""Four ways to learn a table of return distributions, with one gradient step per transition.

The two on expectiles follow Rowland et al., "Statistics and Samples in Distributional RL" (2019).
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.optimize import least_squares

from gmac_dist.rl.energy import energy_loss
from gmac_dist.rl.mixture import GaussianMixture

GAMMA = 0.99
STAKES = (0, 0, 0, 0, 0, 0, 2, 1)
"""Each state leads to the next, and a fair coin pays plus or minus its stake on the way."""
STATISTICS = 15  # Numbers per state, for every method. Odd, so that one expectile is the mean.
_MIN_VARIANCE = 0.0025


class Transition(NamedTuple):
    state: int
    reward: float
    successor: int
    discount: float  # Zero at the chain's end, whatever the successor.


def transitions(episodes: int, generator: np.random.Generator) -> Iterator[Transition]:
    last = len(STAKES) - 1
    for rewards in generator.choice([-1.0, 1.0], (episodes, len(STAKES))) * STAKES:
        for state, reward in enumerate(rewards):
            yield Transition(state, reward, min(state + 1, last), GAMMA * (state < last))


def true_returns(state: int) -> np.ndarray:
    """All the returns from `state`, which are equally likely."""
    payments = (sorted({-stake, stake}) for stake in STAKES[state:])
    return np.array(list(product(*payments))) @ GAMMA ** np.arange(len(STAKES) - state)


class TabularMethod(Protocol):
    def learn(self, step: Transition, rate: float) -> None: ...

    def distribution(self, state: int) -> GaussianMixture: ...


def expectile_slopes(expectiles: np.ndarray, samples: np.ndarray) -> np.ndarray:  # [K], [M] -> [K]
    """The descent direction of each expectile. All are zero at the samples' own expectiles."""
    gaps = samples - expectiles[:, None]
    return (_expectile_weights(gaps) * gaps).mean(1)


def impute(expectiles: np.ndarray) -> np.ndarray:
    """Finds as many samples as expectiles, whose own expectiles are as near as possible."""
    return least_squares(
        lambda samples: expectile_slopes(expectiles, samples),
        expectiles,
        lambda samples: _expectile_weights(samples - expectiles[:, None]) / len(samples),
        method="lm",
    ).x


def _expectile_weights(gaps: np.ndarray) -> np.ndarray:
    levels = (np.arange(len(gaps))[:, None] + 0.5) / len(gaps)
    return np.abs(levels - (gaps <= 0))


class NaiveExpectiles:
    """Backs expectiles up as if they were samples, which shrinks the spread every time."""

    def __init__(self, states: int) -> None:
        self._expectiles = np.zeros((states, STATISTICS))

    def learn(self, step: Transition, rate: float) -> None:
        targets = step.reward + step.discount * self._samples(step.successor)
        own = self._expectiles[step.state]
        own += 2 * rate * expectile_slopes(own, targets)

    def distribution(self, state: int) -> GaussianMixture:
        return GaussianMixture.from_samples(torch.tensor(impute(self._expectiles[state])))

    def _samples(self, state: int) -> np.ndarray:
        return self._expectiles[state]


class ImputedExpectiles(NaiveExpectiles):
    def _samples(self, state: int) -> np.ndarray:
        return impute(self._expectiles[state])


class EnergySamples:
    def __init__(self, states: int) -> None:
        # Samples that start alike would get the same gradient for ever.
        self._samples = np.tile(np.linspace(-0.5, 0.5, STATISTICS), (states, 1))

    def learn(self, step: Transition, rate: float) -> None:
        own = self._samples[step.state]
        targets = step.reward + step.discount * self._samples[step.successor]
        # The gradient of the energy distance over all pairs, per unit of a sample's weight.
        pull, push = (np.sign(others - own[:, None]).mean(1) for others in (targets, own))
        own += 2 * rate * (pull - push)

    def distribution(self, state: int) -> GaussianMixture:
        return GaussianMixture.from_samples(torch.tensor(self._samples[state]))


class Mixtures:
    def __init__(self, states: int) -> None:
        self._numbers = torch.zeros(states, 3, STATISTICS // 3, dtype=torch.float64)
        self._numbers[:, 1] = torch.linspace(-0.5, 0.5, STATISTICS // 3)
        self._numbers[:, 2] = -4  # Narrow, as the samples are. Wide ones are slow to find peaks.

    def learn(self, step: Transition, rate: float) -> None:
        weights, means, variances = self.distribution(step.successor)
        target = GaussianMixture(
            weights, step.reward + step.discount * means, step.discount**2 * variances
        )
        own = self._numbers[step.state].clone().requires_grad_()
        (gradient,) = torch.autograd.grad(energy_loss(_mixture(own), target), own)
        # Per unit of a component's weight, as for the samples.
        self._numbers[step.state] -= rate * len(weights) * gradient

    def distribution(self, state: int) -> GaussianMixture:
        return _mixture(self._numbers[state])


def _mixture(numbers: torch.Tensor) -> GaussianMixture:
    logits, means, spreads = numbers
    return GaussianMixture(logits.softmax(-1), means, spreads.exp() + _MIN_VARIANCE)
