"""A single Gymnasium environment. It returns to a moment by replaying the game up to it."""

from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gmac_dist.envs.atari_game import LOST_LIFE, AtariGame
from gmac_dist.envs.stage import Beat
from gmac_dist.errors import RefusedError


class _Mark(NamedTuple):
    seed: int
    actions: tuple[Any, ...]
    observation: Any


class GymStage:
    def __init__(self, name: str, env: gymnasium.Env, terminal_on_life_loss: bool) -> None:
        self._name, self._env, self._terminal_on_life_loss = name, env, terminal_on_life_loss
        self._seed = 0
        self._actions: list[Any] = []
        self._observation: Any = None

    def reset(self, seed: int) -> Any:
        self._seed, self._actions = seed, []
        self._observation = deepcopy(self._env.reset(seed=seed)[0])
        return self._observation

    def step(self, action: Any) -> Beat:
        self._actions.append(deepcopy(action))
        observation, reward, terminated, truncated, info = self._env.step(action)
        self._observation = deepcopy(observation)  # An environment may reuse its array.
        game_over = bool(terminated or truncated)
        terminated = terminated or (self._terminal_on_life_loss and info.get(LOST_LIFE, False))
        return Beat(self._observation, np.asarray(reward).item(), bool(terminated), game_over)

    def picture(self) -> np.ndarray | None:
        return np.asarray(self._env.render()) if self._env.render_mode == "rgb_array" else None

    def mark(self) -> _Mark:
        return _Mark(self._seed, tuple(self._actions), self._observation)

    def return_to(self, mark: _Mark, seed: int) -> Any:
        # Copying the environment would be quicker, but MuJoCo's copies silently start afresh.
        self.reset(mark.seed)
        for action in mark.actions:
            self.step(deepcopy(action))
        if not data_equivalence(self._observation, mark.observation):
            raise RefusedError(
                f"{self._name} does not repeat itself from the same seed and actions, so it cannot "
                "be put back to a state. Draw its chances from self.np_random, or pass --states 0."
            )
        self._env.unwrapped.np_random = np.random.default_rng(seed)
        if isinstance(game := self._env.unwrapped, AtariGame):
            game.stage.reseed(seed)
        return self._observation

    def close(self) -> None:
        self._env.close()
