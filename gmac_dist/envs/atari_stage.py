"""A single Atari emulator, which unlike the vector one can draw and save its state.

It repeats the vector emulator's preprocessing, to within one grey level.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from gmac_dist.envs.stage import Beat

FRAMES_PER_STEP = 4
FRAMES_PER_GAME = 108_000
MOST_NOOPS = 30
STACK_SHAPE = (4, 84, 84)


class _Mark(NamedTuple):
    state: ALEState
    stack: np.ndarray


class AtariStage:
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
        self._emulator.setFloat("repeat_action_probability", sticky_actions)
        self._emulator.setInt("max_num_frames_per_episode", FRAMES_PER_GAME)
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
        if Action.FIRE in self.actions:
            self._emulator.act(Action.FIRE)
            idle_frames -= 1
        for _ in range(idle_frames):
            self._emulator.act(Action.NOOP)
        self._stack = np.zeros_like(self._stack)
        return self._push(self._emulator.getScreenGrayscale())

    def step(self, action: int) -> Beat:
        emulator, reward, screens = self._emulator, 0, []
        lives = emulator.lives()
        for frame in range(FRAMES_PER_STEP):
            reward += emulator.act(self.actions[action])
            if frame >= FRAMES_PER_STEP - 2:
                screens.append(emulator.getScreenGrayscale())
        lost_life = self._terminal_on_life_loss and emulator.lives() < lives
        terminated = lost_life or emulator.game_over(with_truncation=False)
        return Beat(self._push(np.maximum(*screens)), reward, terminated, emulator.game_over())

    def picture(self) -> np.ndarray:
        return self._emulator.getScreenRGB()

    def mark(self) -> _Mark:
        return _Mark(self._emulator.cloneState(), self._stack)

    def return_to(self, mark: _Mark, seed: int) -> np.ndarray:
        self._emulator.restoreState(mark.state)
        self.reseed(seed)
        self._stack = mark.stack
        return self._stack

    def reseed(self, seed: int) -> None:
        if self._sticky_actions:  # Nothing else is left to chance, and seeding is slow.
            state = self._emulator.cloneState()
            self._load(seed)
            self._emulator.restoreState(state)

    def close(self) -> None:
        pass

    def _load(self, seed: int) -> None:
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
