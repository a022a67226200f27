"""Any Gymnasium environment, with its instances stepped one after another."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.spaces import flatdim

from gmac_dist.config import Settings
from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.envs.observations import require_finite
from gmac_dist.envs.returned import OLD_API, checked_reset, checked_step, seeded_reset
from gmac_dist.envs.single_atari import LOST_LIFE, AtariGymEnv
from gmac_dist.envs.single_gym import SingleGymEnv
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import BatchedEnv, VectorStep
from gmac_dist.errors import BadValueError, GmacError, RefusedError, TrainingError, refusing
from gmac_dist.heartbeat import heartbeat

Factory = Callable[..., gymnasium.Env]


class EnvFactory(NamedTuple):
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
    env_factory: EnvFactory
    spaces: Spaces
    atari: bool
    identity: str
    time_limit: int
    stack: ClassVar[int] = 1
    threaded: ClassVar[bool] = False
    own_code: ClassVar[bool] = True

    @classmethod
    def of(cls, name: str, env_factory: EnvFactory) -> Self:
        with refusing(f"Cannot build {name}"), GlobalGenerators(0).active():
            env = env_factory.make()
        if not isinstance(env, gymnasium.Env):
            old = f" {OLD_API}" * any(kind.__module__ == "gym.core" for kind in type(env).__mro__)
            raise RefusedError(
                f"{name} gave a {type(env).__name__}, not a Gymnasium environment.{old}"
            )
        with env:
            core, spaces = env.unwrapped, Spaces(env.observation_space, env.action_space)
            draws = env_factory.can_draw and "rgb_array" in env.metadata.get("render_modes", ())
            identity = core.spec.id if core.spec else type(core).__name__
            limit = getattr(env.spec, "max_episode_steps", None) or 0
        atari = isinstance(core, AtariGymEnv)
        return cls(name, env_factory._replace(can_draw=draws), spaces, atari, identity, limit)

    def try_out(self, seconds: float) -> None:
        with (
            GlobalGenerators(0).active(),
            refusing(f"Cannot reset and step {self.name}"),
            closing(self.env_factory.make()) as env,
            _at_most(seconds),
            _faults_of(self.name, RefusedError),
        ):
            self.spaces.layout.check(seeded_reset(env, 0))
            choices = self.spaces.choices
            shape = (flatdim(self.spaces.action),) if choices is None else choices.shape
            (action,) = self.spaces.each(self.spaces.decode(np.zeros((1, *shape), int)))
            observation, reward, *_ = checked_step(env.step(action))
            self.spaces.layout.check(observation)
            require_finite("reward", np.array([reward]))

    def build(self, num_envs: int, threads: int, settings: Settings) -> BatchedEnv:
        return GymEnvs(self, num_envs, self.atari and settings.terminal_on_life_loss)

    def single_env(self, settings: Settings, *, pictures: bool) -> SingleGymEnv:
        drawing = {"render_mode": "rgb_array"} if pictures and self.env_factory.can_draw else {}
        make = partial(self.env_factory.make, **drawing)
        return SingleGymEnv(self.name, make, self.atari and settings.terminal_on_life_loss)


class GymEnvs:
    def __init__(self, task: GymTask, num_envs: int, terminal_on_life_loss: bool) -> None:
        self._name, self._spaces, self._layout = task.name, task.spaces, task.spaces.layout
        self._terminal_on_life_loss = terminal_on_life_loss
        self._envs: list[gymnasium.Env] = []
        with ExitStack() as opened:
            for _ in range(num_envs):
                self._envs.append(opened.enter_context(closing(task.env_factory.make())))
                heartbeat.beat()
            if len({id(env.unwrapped) for env in self._envs}) < num_envs:
                raise TrainingError(
                    f"{task.name} must build a new environment each time it is called."
                )
            self.close = opened.pop_all().close
        self._all_frames = np.zeros((2, num_envs, *self._layout.shape), self._layout.dtype)
        self._frames, self._final_frames = self._all_frames
        self._actions: list[Any] = []

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        self._once, self._resting = once, set[int]()
        with _faults_of(self._name, TrainingError):
            for row, env in enumerate(self._envs):
                self._frames[row] = self._layout.encode(seeded_reset(env, int(seeds[row])))
                heartbeat.beat()
            self._layout.require_finite(self._frames)
        return self._frames

    def send(self, actions: np.ndarray) -> None:
        self._actions = self._spaces.each(self._spaces.decode(actions))

    def receive(self) -> VectorStep:
        try:  # `_faults_of` would take longer than the checks.
            rewards, terminated, truncated, lost_lives = self._step_all()
            self._layout.require_finite(self._all_frames)
            require_finite("reward", rewards)
        except BadValueError as error:
            raise _fault(self._name, TrainingError, error) from None
        reset = terminated | truncated
        if lost_lives:
            terminated[lost_lives] = True
        return VectorStep(self._frames, rewards, terminated, truncated, reset, self._final_frames)

    def _step_all(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
        encode, beat, frames = self._layout.encode, heartbeat.beat, self._frames
        rewards, (terminated, truncated) = [0.0] * len(frames), np.zeros((2, len(frames)), bool)
        lost_lives = []
        for row, env in enumerate(self._envs):
            if row in self._resting:
                continue
            result = checked_step(env.step(self._actions[row]))
            observation, rewards[row], ended, cut_short, info = result
            beat()
            if self._terminal_on_life_loss and info.get(LOST_LIFE, False):
                lost_lives.append(row)
            if ended or cut_short:
                terminated[row], truncated[row] = ended, cut_short
                self._final_frames[row] = encode(observation)
                if self._once:
                    self._resting.add(row)
                    continue
                observation = checked_reset(env.reset())
                beat()
            frames[row] = encode(observation)
        return np.array(rewards, np.float64), terminated, truncated, lost_lives


@contextmanager
def _faults_of(name: str, kind: type[GmacError]) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise _fault(name, kind, error) from None


def _fault(name: str, kind: type[GmacError], error: BadValueError) -> GmacError:
    return kind(f"{name} returned something that cannot be trained on. {error}")


@contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    """Leaves the block if it takes longer. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    class ExpiredError(BaseException):
        pass

    def expire(*_: object) -> None:
        raise ExpiredError

    handler = signal.signal(signal.SIGALRM, expire)
    timer = signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e6))
    try:
        with suppress(ExpiredError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
