"""Atari games through ale-py's threaded vector environment."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode

from gmac_dist.config import Settings
from gmac_dist.envs.single_atari import (
    FRAMES_PER_EPISODE,
    FRAMES_PER_STEP,
    MOST_NOOPS,
    STACK_SHAPE,
    SingleAtariEnv,
)
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import VectorStep
from gmac_dist.heartbeat import heartbeat


@dataclass(frozen=True)
class AtariTask:
    name: str
    game: str
    sticky_actions: float
    spaces: Spaces
    atari: ClassVar[bool] = True
    stack: ClassVar[int] = 4
    threaded: ClassVar[bool] = True
    own_code: ClassVar[bool] = False
    skips_steps: ClassVar[bool] = False
    time_limit: ClassVar[int] = FRAMES_PER_EPISODE // FRAMES_PER_STEP

    @classmethod
    def of(cls, name: str, game: str, sticky_actions: float) -> Self:
        actions = _emulators(game, sticky_actions, num_envs=1, threads=1).single_action_space
        return cls(name, game, sticky_actions, Spaces(Box(0, 255, STACK_SHAPE, np.uint8), actions))

    @property
    def identity(self) -> str:
        return self.game

    def try_out(self, seconds: float, *, masks: bool) -> Self:
        return self

    def build(self, num_envs: int, threads: int, settings: Settings) -> "AtariEnvs":
        emulators = _emulators(self.game, self.sticky_actions, num_envs, threads)
        return AtariEnvs(emulators, settings.terminal_on_life_loss)

    def single_env(self, settings: Settings, *, pictures: bool) -> SingleAtariEnv:
        return SingleAtariEnv(self.game, self.sticky_actions, settings.terminal_on_life_loss)


class AtariEnvs:
    """Gives single frames and raw rewards; stacking and clipping happen in training."""

    def __init__(self, emulators: AtariVectorEnv, terminal_on_life_loss: bool) -> None:
        assert isinstance(emulators.single_action_space, Discrete)
        self._emulators = emulators
        self._action_count = int(emulators.single_action_space.n)
        self._terminal_on_life_loss = terminal_on_life_loss
        self._lives, self.masks = np.zeros(emulators.num_envs), np.ones((emulators.num_envs, 0))

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        frames: np.ndarray
        frames, info = self._emulators.reset(seed=seeds)
        self._lives = info["lives"]
        return frames[:, 0]

    def send(self, actions: np.ndarray) -> None:
        # The emulator hangs for ever on an action that it does not know.
        if actions.min() < 0 or actions.max() >= self._action_count:
            raise ValueError(f"Actions must be below {self._action_count}, got {actions}.")
        self._emulators.send(actions)

    def receive(self) -> VectorStep:
        frames, rewards, terminated, truncated, info = self._emulators.recv()
        heartbeat.beat()
        reset = terminated | truncated
        if self._terminal_on_life_loss:
            # After a reset, the lives are the new episode's.
            terminated = terminated | (~reset & (info["lives"] < self._lives))
        self._lives = info["lives"]
        final_frames = info.get("final_obs", frames)
        return VectorStep(frames[:, 0], rewards, terminated, truncated, reset, final_frames[:, 0])

    def close(self) -> None:
        self._emulators.close()


def _emulators(game: str, sticky_actions: float, num_envs: int, threads: int) -> AtariVectorEnv:
    return AtariVectorEnv(
        game,
        num_envs,
        num_threads=min(threads, num_envs),
        repeat_action_probability=sticky_actions,
        frameskip=FRAMES_PER_STEP,
        noop_max=MOST_NOOPS,
        max_num_frames_per_episode=FRAMES_PER_EPISODE,
        stack_num=1,
        autoreset_mode=AutoresetMode.SAME_STEP,
        reward_clipping=False,  # It would lose the score.
        episodic_life=False,  # It would restart the whole game at every lost life.
    )
