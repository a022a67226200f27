"""What training needs to know about an environment."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from gmac_dist.config import Settings
from gmac_dist.config.names import Code
from gmac_dist.envs.spaces import Spaces


class TimeStep(NamedTuple):
    observation: Any  # As `Policy` takes it. Not reset if the episode ended.
    reward: float  # Raw.
    terminated: bool  # The return ends here.
    episode_over: bool  # The episode is over: terminated, or truncated by a time limit.


class Mark(NamedTuple):
    """A point in an episode: its seed, and the first `length` of its actions."""

    seed: int
    actions: list[Any]
    length: int
    observation: Any


class SingleEnv(Protocol):
    action_mask: Any
    """For the next step, as the environment gave it. None if the run uses no masks."""

    def reset(self, seed: int) -> Any:
        """Start an episode, and return its first observation."""

    def step(self, action: Any) -> TimeStep: ...

    def picture(self) -> np.ndarray | None:  # [height, width, 3]
        """What a player would see, if the environment can draw it."""

    def mark(self) -> Mark:
        """The current state, for `return_to` on any single environment of this task."""

    def return_to(self, mark: Mark, seed: int) -> Any:
        """Goes back to a mark, and returns its observation. Later randomness follows `seed`."""

    def close(self) -> None: ...


def why_it_cannot_draw(env: SingleEnv) -> str | None:
    try:
        return "its render_mode is not rgb_array." if env.picture() is None else None
    except Exception as error:  # Each simulator has its own for a missing display or library.
        return str(error) or type(error).__name__


class Query(NamedTuple):
    """The environment that the user asked for, as a back end sees it."""

    name: str
    keywords: dict[str, Any]
    wrappers: list[Code]


class VectorStep(NamedTuple):
    """One step of B environments. One whose episode ended has already been reset."""

    frames: np.ndarray  # [B, ...], what to act on next
    rewards: np.ndarray  # [B], raw
    terminated: np.ndarray  # [B], the return ends here
    truncated: np.ndarray  # [B], a time limit cut the episode short
    reset: np.ndarray  # [B], the episode ended; a lost life terminates without a reset
    final_frames: np.ndarray  # [B, ...], before the reset; valid only where truncated
    final_masks: np.ndarray | None = None  # [B, A], the action masks that go with those
    infos: Mapping[int, dict[str, float]] = {}  # By row, the numbers of an episode's last info.
    # [B], the environment spent this step on its reset, and ignored the action. It also terminates.
    skipped: np.ndarray | None = None


class BatchedEnv(Protocol):
    masks: np.ndarray
    """[B, A]: what the next step may choose. It is read only if the task's spaces have masks."""

    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        """Start every environment from its own seed, and return the first frames.

        If `once`, the steps after an environment's first episode are ignored, and may be skipped.
        """

    def send(self, actions: np.ndarray) -> None:
        """Begin a step with the policy's actions."""

    def receive(self) -> VectorStep:
        """Finish the step."""

    def close(self) -> None: ...


class Task(Protocol):
    """A picklable description from which any worker can build the environment."""

    stack: ClassVar[int]
    """Frames in one observation."""
    threaded: ClassVar[bool]
    """Whether environments step in background threads between `send` and `receive`."""
    own_code: ClassVar[bool]
    """Whether it may need the user's modules."""

    @property
    def name(self) -> str: ...

    @property
    def atari(self) -> bool: ...

    @property
    def spaces(self) -> Spaces: ...

    @property
    def identity(self) -> str:
        """What the environment calls itself, however the user named it."""

    @property
    def time_limit(self) -> int:
        """The most steps of an episode, or 0 if the environment does not say."""

    @property
    def skips_steps(self) -> bool:
        """Whether its steps can be `VectorStep.skipped`."""

    def try_out(self, seconds: float, *, masks: bool) -> Self:
        """Refuses an environment whose first reset or step fails, waiting at most `seconds`.

        If `masks`, the task that it returns uses the action masks that it has found.
        """

    def build(self, num_envs: int, threads: int, settings: Settings) -> BatchedEnv: ...

    def single_env(self, settings: Settings, *, pictures: bool) -> SingleEnv: ...
