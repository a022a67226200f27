"""A single Atari emulator, which unlike the vector one can render and go back to a state.

It repeats the vector emulator's preprocessing, to within one grey level.
"""

import random
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from gymnasium.spaces import Box, Discrete

from gmac_dist.envs.task import Mark, TimeStep

FRAMES_PER_STEP = 4
FRAMES_PER_EPISODE = 108_000
MOST_NOOPS = 30
STACK_SHAPE = (4, 84, 84)
LOST_LIFE = "lost_life"
"""The key in `info`. Gymnasium has no flag for a return that ends while its episode goes on."""


class SingleAtariEnv:
    action_mask = None

    def __init__(
        self,
        game: str,
        sticky_actions: float,
        terminal_on_life_loss: bool,
        *,
        full_action_space: bool = False,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._mode, self._difficulty = mode, difficulty
        self._rom, self._sticky_actions = roms.get_rom_path(game), sticky_actions
        self._terminal_on_life_loss = terminal_on_life_loss
        self._emulator = ALEInterface()
        # The emulator's own sticky actions cannot be reseeded within an episode.
        self._emulator.setFloat("repeat_action_probability", 0.0)
        self._emulator.setInt("max_num_frames_per_episode", FRAMES_PER_EPISODE)
        self._load(seed=0)
        emulator = self._emulator
        self.actions = (
            emulator.getLegalActionSet() if full_action_space else emulator.getMinimalActionSet()
        )
        self._stack = np.zeros(STACK_SHAPE, np.uint8)

    def reset(self, seed: int) -> np.ndarray:
        self._load(seed)
        return self.start_after(int(np.random.default_rng(seed).integers(MOST_NOOPS)))

    def start_after(self, idle_frames: int) -> np.ndarray:
        self._emulator.reset_game()
        self._held, self._history = Action.NOOP, list[int]()
        if Action.FIRE in self.actions:
            self._emulator.act(Action.FIRE)
            idle_frames -= 1
        for _ in range(idle_frames):
            self._emulator.act(Action.NOOP)
        self._stack = np.zeros_like(self._stack)
        return self._push(self._emulator.getScreenGrayscale())

    def step(self, action: int) -> TimeStep:
        emulator, reward, screens = self._emulator, 0, []
        lives = emulator.lives()
        self._history.append(action)
        for frame in range(FRAMES_PER_STEP):
            reward += self._emulate_frame(action)
            if frame >= FRAMES_PER_STEP - 2:
                screens.append(emulator.getScreenGrayscale())
        lost_life = self._terminal_on_life_loss and emulator.lives() < lives
        terminated = lost_life or emulator.game_over(with_truncation=False)
        return TimeStep(self._push(np.maximum(*screens)), reward, terminated, emulator.game_over())

    def picture(self) -> np.ndarray:
        return self._emulator.getScreenRGB()

    def mark(self) -> Mark:
        return Mark(self._seed, self._history, len(self._history), self._stack)

    def return_to(self, mark: Mark, seed: int) -> np.ndarray:
        """Replays the actions, because ale-py's saved states leave out a part of the console."""
        self.reset(mark.seed)
        self._history, self._stack = mark.actions[: mark.length], mark.observation
        for action in self._history:
            for _ in range(FRAMES_PER_STEP):
                self._emulate_frame(action)
        self.reseed(seed)
        return self._stack

    def reseed(self, seed: int) -> None:
        self._chance = random.Random(seed)

    def close(self) -> None:
        pass

    def _emulate_frame(self, action: int) -> int:
        if self._chance.random() >= self._sticky_actions:
            self._held = self.actions[action]
        return self._emulator.act(self._held)

    def _load(self, seed: int) -> None:
        self._seed = seed
        self.reseed(seed)
        self._emulator.setInt("random_seed", seed)
        self._emulator.loadROM(str(self._rom))
        if self._mode is not None:
            self._emulator.setMode(self._mode)
        if self._difficulty is not None:
            self._emulator.setDifficulty(self._difficulty)

    def _push(self, screen: np.ndarray) -> np.ndarray:
        rows, columns = map(_area_weights, screen.shape, STACK_SHAPE[1:])
        frame = np.rint(columns @ (rows @ screen).T).T.astype(np.uint8)
        self._stack = np.concatenate([self._stack[1:], frame[None]])
        return self._stack


@cache
def _area_weights(before: int, after: int) -> Any:  # [after, before]
    """How much of each small pixel each large one covers."""
    from scipy.sparse import csr_array  # Slow to import, and of no use to training.

    covering = np.eye(before, dtype=np.float32).repeat(after, axis=0)
    return csr_array(covering.reshape(after, before, before).mean(1))


class AtariGymEnv(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, repeat_action_probability: float = 0.0, **options: Any) -> None:
        self.emulator = SingleAtariEnv(game, repeat_action_probability, True, **options)
        self.observation_space = Box(0, 255, STACK_SHAPE, np.uint8)
        self.action_space = Discrete(len(self.emulator.actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            return self.emulator.reset(seed), {}
        return self.emulator.start_after(int(self.np_random.integers(MOST_NOOPS))), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, bool]]:
        stack, reward, return_ends, over = self.emulator.step(int(action))
        flags = over and return_ends, over and not return_ends
        return stack, reward, *flags, {LOST_LIFE: return_ends and not over}

    def render(self) -> Any:
        return self.emulator.picture()
