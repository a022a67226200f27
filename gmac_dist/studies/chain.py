"""A small chain whose return has four peaks. It is a reconstruction, and not the paper's own."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

GAMMA = 0.99
STAKES = (0, 0, 0, 0, 0, 0, 2, 1)
"""Each state leads to the next, and a fair coin pays plus or minus its stake on the way."""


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
