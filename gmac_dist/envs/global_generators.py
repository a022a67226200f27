"""Many environments draw from `random`, `np.random` or Torch, and not from `self.np_random`."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class GlobalGenerators:
    """Seeded states that stand in for the process's own while environments run."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy, torchs = self._states
        self._states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(torchs)
