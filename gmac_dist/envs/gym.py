"""Any Gymnasium environment, with its instances stepped one after another."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from gmac_dist.config import Settings
from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.envs.infos import InfoNumbers
from gmac_dist.envs.masks import MASK_PLACES, MaskSource, find_mask_source, read_mask
from gmac_dist.envs.observations import require_finite
from gmac_dist.envs.returned import OLD_API, checked_reset, checked_step, seeded_reset
from gmac_dist.envs.single_atari import LOST_LIFE, AtariGymEnv
from gmac_dist.envs.single_gym import SingleGymEnv
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import BatchedEnv, VectorStep
from gmac_dist.errors import BadValueError, GmacError, RefusedError, TrainingError, refusing
from gmac_dist.heartbeat import heartbeat

Factory = Callable[..., gymnasium.Env | VectorEnv]


class EnvFactory(NamedTuple):
    factory: Factory
    keywords: dict[str, Any]
    wrappers: Sequence[Callable[[gymnasium.Env], gymnasium.Env]]
    can_draw: bool = False  # Whether the factory takes a render_mode.

    def make(self, **more: Any) -> gymnasium.Env:
        env: Any = self.factory(**deepcopy(self.keywords) | more)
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
    skips_steps: bool = False
    stack: ClassVar[int] = 1
    threaded: ClassVar[bool] = False
    own_code: ClassVar[bool] = True

    @classmethod
    def of(cls, name: str, env_factory: EnvFactory) -> Self:
        with refusing(f"Cannot build {name}"), GlobalGenerators(0).active():
            env = env_factory.make()
        if isinstance(env, VectorEnv):
            env.close()
            raise RefusedError(
                f"{name} gave a vector environment, so it must take the argument num_envs."
            )
        if not isinstance(env, gymnasium.Env):
            old = f" {OLD_API}" * any(kind.__module__ == "gym.core" for kind in type(env).__mro__)
            raise RefusedError(
                f"{name} gave a {type(env).__name__}, not a Gymnasium environment.{old}"
            )
        return cls.describing(name, env_factory, env)

    @classmethod
    def describing(cls, name: str, env_factory: EnvFactory, env: gymnasium.Env) -> Self:
        """The task of an `env` from the factory, which it closes."""
        with env:
            core, spaces = env.unwrapped, Spaces(env.observation_space, env.action_space)
            draws = env_factory.can_draw and "rgb_array" in env.metadata.get("render_modes", ())
            identity = core.spec.id if core.spec else type(core).__name__
            limit = getattr(env.spec, "max_episode_steps", None) or 0
        atari = isinstance(core, AtariGymEnv)
        return cls(name, env_factory._replace(can_draw=draws), spaces, atari, identity, limit)

    def try_out(self, seconds: float, *, masks: bool) -> Self:
        actions, source = self.spaces.actions, self.spaces.masks
        masks = masks and bool(actions.choices)
        with (
            GlobalGenerators(0).active(),
            refusing(f"Cannot reset and step {self.name}"),
            closing(self.env_factory.make()) as env,
            _at_most(seconds),
            faults_of(self.name, RefusedError),
        ):
            observation, info = seeded_reset(env, 0)
            self.spaces.layout.check(observation)
            allowed = np.ones((1, actions.mask_size), bool)
            if masks and (source := find_mask_source(env, observation, info)):
                allowed = self._first_mask(source, read_mask(source, env, observation, info))
            (action,) = actions.each(actions.decode(actions.first_allowed(allowed)))
            observation, reward, *_, info = checked_step(env.step(action))
            self.spaces.layout.check(observation)
            require_finite("reward", np.array([reward]))
            if masks and not source:
                _require_no_masks(env, observation, info)
        return replace(self, spaces=replace(self.spaces, masks=source))

    def build(self, num_envs: int, threads: int, settings: Settings) -> BatchedEnv:
        return GymEnvs(self, num_envs, settings)

    def single_env(self, settings: Settings, *, pictures: bool) -> SingleGymEnv:
        drawing = {"render_mode": "rgb_array"} if pictures and self.env_factory.can_draw else {}
        make, lives = partial(self.env_factory.make, **drawing), settings.terminal_on_life_loss
        return SingleGymEnv(self.name, make, self.atari and lives, self.spaces.masks)

    def _first_mask(self, source: MaskSource, mask: Any) -> np.ndarray:
        try:
            return self.spaces.actions.checked_masks(self.spaces.actions.encode_mask(mask)[None])
        except BadValueError as error:
            raise BadValueError(
                f"{error} It is from {MASK_PLACES[source]}, which --no-action-masks would ignore."
            ) from None


def _require_no_masks(env: gymnasium.Env, observation: Any, info: Any) -> None:
    if source := find_mask_source(env, observation, info):
        raise BadValueError(
            f"It has action masks in {MASK_PLACES[source]}, but its first reset did not give one "
            "within --worker-timeout. To ignore them, pass --no-action-masks."
        )


class GymEnvs:
    def __init__(self, task: GymTask, num_envs: int, settings: Settings) -> None:
        self._name, self._layout = task.name, task.spaces.layout
        self._actions, self._mask_source = task.spaces.actions, task.spaces.masks
        self._wants_masks = settings.action_masks and bool(self._actions.choices)
        self._terminal_on_life_loss = task.atari and settings.terminal_on_life_loss
        self._numbers = InfoNumbers(task.name, settings.info_keys)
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
        self.masks, self._final_masks = np.ones((2, num_envs, task.spaces.mask_size), bool)
        self._raw_masks = np.ones(self.masks.shape)
        self._chosen: list[Any] = []

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        self._once, self._resting = once, set[int]()
        with faults_of(self._name, TrainingError):
            for row, env in enumerate(self._envs):
                observation, info = seeded_reset(env, int(seeds[row]))
                self._frames[row] = self._layout.encode(observation)
                if self._mask_source:
                    self._raw_masks[row] = self._mask(env, observation, info)
                elif self._wants_masks:
                    _require_no_masks(env, observation, info)
                heartbeat.beat()
            self._check()
        return self._frames

    def send(self, actions: np.ndarray) -> None:
        self._chosen = self._actions.each(self._actions.decode(actions))

    def receive(self) -> VectorStep:
        try:  # `faults_of` would take longer than the checks.
            step = self._step_all()
            self._check()
            require_finite("reward", step.rewards)
        except BadValueError as error:
            raise _fault(self._name, TrainingError, error) from None
        return step

    def _step_all(self) -> VectorStep:
        encode, beat, frames = self._layout.encode, heartbeat.beat, self._frames
        rewards, (terminated, truncated) = [0.0] * len(frames), np.zeros((2, len(frames)), bool)
        lost_lives, numbers = [], {}
        for row, env in enumerate(self._envs):
            if row in self._resting:
                continue
            result = checked_step(env.step(self._chosen[row]))
            observation, rewards[row], ended, cut_short, info = result
            beat()
            if self._terminal_on_life_loss and info.get(LOST_LIFE, False):
                lost_lives.append(row)
            if ended or cut_short:
                terminated[row], truncated[row] = ended, cut_short
                self._final_frames[row], numbers[row] = encode(observation), self._numbers(info)
                if cut_short and self._mask_source:
                    self._final_masks[row] = True
                    with suppress(BadValueError):  # Nothing is chosen here, so it may be missing.
                        self._final_masks[row] = self._mask(env, observation, info)
                if self._once:
                    self._resting.add(row)
                    continue
                observation, info = checked_reset(env.reset())
                beat()
            frames[row] = encode(observation)
            if self._mask_source:
                self._raw_masks[row] = self._mask(env, observation, info)
        reset, paid = terminated | truncated, np.array(rewards, np.float64)
        if lost_lives:
            terminated[lost_lives] = True
        finals = self._final_frames, self._final_masks
        return VectorStep(frames, paid, terminated, truncated, reset, *finals, numbers)

    def _mask(self, env: gymnasium.Env, observation: Any, info: Any) -> np.ndarray:
        assert self._mask_source
        return self._actions.encode_mask(read_mask(self._mask_source, env, observation, info))

    def _check(self) -> None:
        self._layout.require_finite(self._all_frames)
        if self._mask_source:
            self.masks = self._actions.checked_masks(self._raw_masks)


@contextmanager
def faults_of(name: str, kind: type[GmacError]) -> Iterator[None]:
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
