"""An environment on its own, under random actions."""

from time import perf_counter

import numpy as np
from gymnasium.spaces import flatdim

from gmac_dist.actor_critic.setup import Setup


class FreeRun:
    def __init__(self, setup: Setup, copies: int, threads: int) -> None:
        self._envs = setup.task.build(copies, threads, setup.settings)
        self._envs.reset(np.arange(copies))
        generator, spaces = np.random.default_rng(0), setup.task.spaces
        self._actions: np.ndarray
        if spaces.choices is not None:
            self._actions = generator.integers(
                spaces.choices, size=(1024, copies, *spaces.choices.shape)
            )
        else:
            self._actions = generator.uniform(-1, 1, (1024, copies, flatdim(spaces.action)))

    def steps_per_second(self, seconds: float) -> float:
        began, rounds = perf_counter(), 0
        while (elapsed := perf_counter() - began) < seconds:
            self._envs.send(self._actions[rounds % len(self._actions)])
            self._envs.receive()
            rounds += 1
        return rounds * self._actions.shape[1] / elapsed
