"""An Atari game as a Gymnasium environment, for wrappers and options that the vector one lacks."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from gmac_dist.envs.atari_stage import MOST_NOOPS, STACK_SHAPE, AtariStage

LOST_LIFE = "lost_life"
"""The key in `info`. Gymnasium has no flag for a return that ends while its game goes on."""


class AtariGame(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, repeat_action_probability: float = 0.0, **options: Any) -> None:
        self.stage = AtariStage(game, repeat_action_probability, True, **options)
        self.observation_space = Box(0, 255, STACK_SHAPE, np.uint8)
        self.action_space = Discrete(len(self.stage.actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            return self.stage.reset(seed), {}
        return self.stage.start_after(int(self.np_random.integers(MOST_NOOPS))), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, bool]]:
        stack, reward, return_ends, over = self.stage.step(int(action))
        flags = over and return_ends, over and not return_ends
        return stack, reward, *flags, {LOST_LIFE: return_ends and not over}

    def render(self) -> Any:
        return self.stage.picture()
