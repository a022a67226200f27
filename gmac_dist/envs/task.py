"""What training needs to know about an environment."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gmac_dist.config import Settings
from gmac_dist.config.names import Code
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.stage import Stage


class Query(NamedTuple):
    """The environment that the user asked for, as a back end sees it."""

    name: str
    keywords: dict[str, Any]
    wrappers: list[Code]


class Step(NamedTuple):
    """One step of B copies. A copy whose episode ended has already been reset."""

    frames: np.ndarray  # [B, ...], what to act on next
    rewards: np.ndarray  # [B], raw
    terminated: np.ndarray  # [B], the return ends here
    truncated: np.ndarray  # [B], a time limit cut the episode short
    reset: np.ndarray  # [B], the game ended; a lost life terminates without a reset
    final_frames: np.ndarray  # [B, ...], before the reset; valid only where truncated


class BatchedEnv(Protocol):
    def reset(self, seeds: np.ndarray, *, once: bool = False) -> np.ndarray:
        """Start every copy from its own seed and return the first frames.

        If `once`, the steps after a copy's first game will be ignored, so it may skip them.
        """

    def send(self, actions: np.ndarray) -> None:
        """Begin a step with the policy's actions."""

    def receive(self) -> Step:
        """Finish the step."""

    def close(self) -> None: ...


class Task(Protocol):
    """A picklable recipe for building an environment on any worker."""

    stack: ClassVar[int]
    """Frames in one observation."""
    threaded: ClassVar[bool]
    """Whether copies step in background threads between `send` and `receive`."""
    own_code: ClassVar[bool]
    """Whether it may need the user's modules."""

    @property
    def name(self) -> str: ...

    @property
    def atari(self) -> bool: ...

    @property
    def spaces(self) -> Spaces: ...

    def build(self, copies: int, threads: int, settings: Settings) -> BatchedEnv: ...

    def stage(self, settings: Settings, *, pictures: bool) -> Stage: ...
