"""A single Gymnasium environment. It returns to a state by replaying the episode up to it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.envs.masks import MaskSource, read_mask
from gmac_dist.envs.returned import checked_step, seed_spaces, seeded_reset
from gmac_dist.envs.single_atari import LOST_LIFE, AtariGymEnv
from gmac_dist.envs.task import Mark, TimeStep
from gmac_dist.errors import RefusedError


class SingleGymEnv:
    def __init__(
        self,
        name: str,
        make: Callable[[], gymnasium.Env],
        terminal_on_life_loss: bool,
        mask_source: MaskSource | None,
    ) -> None:
        self._name, self._terminal_on_life_loss = name, terminal_on_life_loss
        self._generators, self._mask_source = GlobalGenerators(0), mask_source
        self.action_mask: Any = None
        with self._generators.active():
            self._env = make()
        self._seed = 0
        self._actions: list[Any] = []
        self._observation: Any = None

    def reset(self, seed: int) -> Any:
        self._seed, self._actions = seed, []
        self._generators = GlobalGenerators(seed)
        with self._generators.active():
            observation, info = seeded_reset(self._env, seed)
        self._observation = deepcopy(observation)
        self._read_mask(info)
        return self._observation

    def step(self, action: Any) -> TimeStep:
        self._actions.append(deepcopy(action))
        with self._generators.active():
            observation, reward, terminated, truncated, info = checked_step(self._env.step(action))
        self._observation = deepcopy(observation)  # An environment may reuse its array.
        episode_over = bool(terminated or truncated)
        if not episode_over:
            self._read_mask(info)
        terminated = terminated or (self._terminal_on_life_loss and info.get(LOST_LIFE, False))
        return TimeStep(self._observation, float(reward), bool(terminated), episode_over)

    def picture(self) -> np.ndarray | None:
        return np.asarray(self._env.render()) if self._env.render_mode == "rgb_array" else None

    def mark(self) -> Mark:
        return Mark(self._seed, self._actions, len(self._actions), self._observation)

    def return_to(self, mark: Mark, seed: int) -> Any:
        # Copying the environment would be quicker, but MuJoCo's copies silently start afresh.
        self.reset(mark.seed)
        for action in mark.actions[: mark.length]:
            self.step(deepcopy(action))
        if not data_equivalence(self._observation, mark.observation):
            raise RefusedError(
                f"{self._name} does not repeat itself from the same seed and actions, so it cannot "
                "be put back to a state. Draw its chances from self.np_random, or pass --states 0."
            )
        self._env.unwrapped.np_random = np.random.default_rng(seed)
        self._generators = GlobalGenerators(seed)
        seed_spaces(self._env, seed)
        if isinstance(core := self._env.unwrapped, AtariGymEnv):
            core.emulator.reseed(seed)
        return self._observation

    def close(self) -> None:
        self._env.close()

    def _read_mask(self, info: Any) -> None:
        if source := self._mask_source:
            self.action_mask = deepcopy(read_mask(source, self._env, self._observation, info))
