"""Any Gymnasium environment, its copies stepped one after another."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np

from gmac_dist.config import Settings
from gmac_dist.envs.atari_game import LOST_LIFE, AtariGame
from gmac_dist.envs.gym_stage import GymStage
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import BatchedEnv, Step
from gmac_dist.errors import RefusedError, TrainingError, refusing

Factory = Callable[..., gymnasium.Env]


class Recipe(NamedTuple):
    factory: Factory
    keywords: dict[str, Any]
    wrappers: Sequence[Callable[[gymnasium.Env], gymnasium.Env]]
    can_draw: bool = False  # Whether the factory takes a render_mode.

    def make(self, **more: Any) -> gymnasium.Env:
        env = self.factory(**deepcopy(self.keywords) | more)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env


@dataclass(frozen=True)
class GymTask:
    name: str
    recipe: Recipe
    spaces: Spaces
    atari: bool
    stack: ClassVar[int] = 1
    threaded: ClassVar[bool] = False
    own_code: ClassVar[bool] = True

    @classmethod
    def of(cls, name: str, recipe: Recipe) -> Self:
        with refusing(f"Cannot build {name}"):
            env = recipe.make()
        if not isinstance(env, gymnasium.Env):
            raise RefusedError(f"{name} gave a {type(env).__name__}, not a Gymnasium environment.")
        with env:
            spaces, atari = (
                Spaces(env.observation_space, env.action_space),
                isinstance(env.unwrapped, AtariGame),
            )
            draws = recipe.can_draw and "rgb_array" in env.metadata.get("render_modes", ())
        return cls(name, recipe._replace(can_draw=draws), spaces, atari)

    def build(self, copies: int, threads: int, settings: Settings) -> BatchedEnv:
        return GymEnvs(self, copies, self.atari and settings.terminal_on_life_loss)

    def stage(self, settings: Settings, *, pictures: bool) -> GymStage:
        drawing = {"render_mode": "rgb_array"} if pictures and self.recipe.can_draw else {}
        env = self.recipe.make(**drawing)
        return GymStage(self.name, env, self.atari and settings.terminal_on_life_loss)


class GymEnvs:
    def __init__(self, task: GymTask, copies: int, terminal_on_life_loss: bool) -> None:
        self._name, self._spaces, self._layout = task.name, task.spaces, task.spaces.layout
        self._terminal_on_life_loss = terminal_on_life_loss
        self._envs = [task.recipe.make() for _ in range(copies)]
        if len({id(env.unwrapped) for env in self._envs}) < copies:
            raise TrainingError(f"{task.name} must build a new environment each time it is called.")
        self._frames = np.zeros((copies, *self._layout.shape), self._layout.dtype)
        self._final_frames = np.zeros_like(self._frames)
        self._actions: list[Any] = []

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        self._once, self._resting = once, set[int]()
        for row, env in enumerate(self._envs):
            self._frames[row] = self._layout.encode(env.reset(seed=int(seeds[row]))[0])
        self._require_finite("observation", self._layout.vector_of(self._frames))
        return self._frames

    def send(self, actions: np.ndarray) -> None:
        self._actions = self._spaces.each(self._spaces.decode(actions))

    def receive(self) -> Step:
        encode, outcomes = self._layout.encode, list[tuple[Any, ...]]()
        for row, env in enumerate(self._envs):
            if row in self._resting:
                outcomes.append((0.0, False, False, False))
                continue
            observation, reward, ended, cut_short, info = env.step(self._actions[row])
            lost_life = self._terminal_on_life_loss and info.get(LOST_LIFE, False)
            outcomes.append((reward, ended or lost_life, cut_short, ended or cut_short))
            if ended or cut_short:
                self._final_frames[row] = encode(observation)
                self._require_finite("observation", self._layout.vector_of(self._final_frames[row]))
                if self._once:
                    self._resting.add(row)
                    continue
                observation, _ = env.reset()
            self._frames[row] = encode(observation)
        rewards, *flags = (np.array(c, np.float64).reshape(-1) for c in zip(*outcomes, strict=True))
        terminated, truncated, reset = (flag != 0 for flag in flags)
        self._require_finite("observation", self._layout.vector_of(self._frames))
        self._require_finite("reward", rewards)
        return Step(self._frames, rewards, terminated, truncated, reset, self._final_frames)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _require_finite(self, field: str, values: np.ndarray) -> None:
        if not (finite := np.isfinite(values)).all():
            raise TrainingError(f"{self._name} gave a non-finite {field}: {values[~finite][0]}.")
