"""Any Gymnasium environment, its copies stepped one after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np

from gmac_dist.config import Settings
from gmac_dist.envs.gym_stage import GymStage
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import Step
from gmac_dist.errors import RefusedError, TrainingError

Factory = Callable[[], gymnasium.Env]


@dataclass(frozen=True)
class GymTask:
    name: str
    factory: Factory
    spaces: Spaces
    drawing_factory: Factory  # Builds a copy that draws itself, if any can.
    stack: ClassVar[int] = 1
    threaded: ClassVar[bool] = False

    @classmethod
    def of(cls, name: str, factory: Factory, drawing_factory: Factory | None = None) -> Self:
        try:
            env = factory()
        except Exception as error:
            raise RefusedError(f"Cannot build {name}: {type(error).__name__}: {error}") from error
        if not isinstance(env, gymnasium.Env):
            raise RefusedError(f"{name} gave a {type(env).__name__}, not a Gymnasium environment.")
        with env:
            spaces = Spaces(env.observation_space, env.action_space)
            draws = "rgb_array" in env.metadata.get("render_modes", ())
        return cls(name, factory, spaces, drawing_factory if drawing_factory and draws else factory)

    def build(self, copies: int, threads: int, settings: Settings) -> "GymEnvs":
        return GymEnvs(self, copies)

    def stage(self, settings: Settings, *, pictures: bool) -> GymStage:
        return GymStage(self.name, self.drawing_factory() if pictures else self.factory())


class GymEnvs:
    def __init__(self, task: GymTask, copies: int) -> None:
        self._name, self._spaces = task.name, task.spaces
        self._envs = [task.factory() for _ in range(copies)]
        if len({id(env.unwrapped) for env in self._envs}) < copies:
            raise TrainingError(f"{task.name} must build a new environment each time it is called.")
        self._frames = np.zeros((copies, *task.spaces.input_shape), task.spaces.input_dtype)
        self._final_frames = np.zeros_like(self._frames)
        self._actions: list[Any] = []

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        for row, env in enumerate(self._envs):
            self._frames[row] = self._spaces.encode(env.reset(seed=int(seeds[row]))[0])
        self._require_finite("observation", self._frames)
        return self._frames

    def send(self, actions: np.ndarray) -> None:
        self._actions = self._spaces.each(self._spaces.decode(actions))

    def receive(self) -> Step:
        encode, outcomes = self._spaces.encode, []
        for row, env in enumerate(self._envs):
            observation, reward, ended, cut_short, _ = env.step(self._actions[row])
            outcomes.append((reward, ended, cut_short))
            if ended or cut_short:
                self._final_frames[row] = encode(observation)
                self._require_finite("observation", self._final_frames[row])
                observation, _ = env.reset()
            self._frames[row] = encode(observation)
        rewards, *flags = (np.array(c, np.float64).reshape(-1) for c in zip(*outcomes, strict=True))
        terminated, truncated = (flag != 0 for flag in flags)
        self._require_finite("observation", self._frames)
        self._require_finite("reward", rewards)
        reset = terminated | truncated
        return Step(self._frames, rewards, terminated, truncated, reset, self._final_frames)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _require_finite(self, field: str, values: np.ndarray) -> None:
        if not (finite := np.isfinite(values)).all():
            raise TrainingError(f"{self._name} gave a non-finite {field}: {values[~finite][0]}.")
