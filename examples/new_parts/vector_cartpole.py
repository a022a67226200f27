"""A new environment back end: Gymnasium's CartPole with all copies in one array.

Save as gmac_dist/envs/vector_cartpole.py, and add to BACK_ENDS in config/registry.py:

    "envs.vector_cartpole:find",

Then: gmac train VectorCartPole
"""

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from gmac_dist.config import Settings
from gmac_dist.envs.gym import EnvFactory, GymTask
from gmac_dist.envs.task import BatchedEnv, Query, Task, VectorStep


def find(query: Query) -> Task | None:
    if query.name != "VectorCartPole":
        return None
    # A single copy gives the spaces, and serves for videos and `gmac inspect`.
    return VectorTask.of(query.name, EnvFactory(gymnasium.make, {"id": "CartPole-v1"}, [], True))


class VectorTask(GymTask):
    def build(self, num_envs: int, threads: int, settings: Settings) -> BatchedEnv:
        return Carts(num_envs)


class Carts:
    def __init__(self, num_envs: int) -> None:
        self._envs = CartPoleVectorEnv(num_envs)

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        self._generators = np.array(list(map(np.random.default_rng, seeds)))
        self._envs.reset()
        return self._restart(np.ones(len(seeds), bool))

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> VectorStep:
        last, rewards, terminated, truncated, _ = self._envs.step(self._actions)
        ended = terminated | truncated
        return VectorStep(self._restart(ended), rewards, terminated, truncated, ended, last)

    def close(self) -> None:
        self._envs.close()

    def _restart(self, num_envs: np.ndarray) -> np.ndarray:
        """At once and from each copy's own seed, where Gymnasium would wait for the next step."""
        envs = self._envs
        for copy in np.flatnonzero(num_envs):
            envs.state[:, copy] = self._generators[copy].uniform(-0.05, 0.05, 4)
        envs.steps[num_envs], envs.prev_done[:] = 0, False
        return envs.state.T.astype(np.float32)
