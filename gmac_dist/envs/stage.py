"""One copy of an environment that can be watched, and put back to an earlier moment."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Beat(NamedTuple):
    observation: Any  # As `Policy` takes it. Not reset if the game ended.
    reward: float  # Raw.
    terminated: bool  # The return ends here.
    game_over: bool  # By the rules, or by a time limit.


class Stage(Protocol):
    def reset(self, seed: int) -> Any:
        """Start a game, and return its first observation."""

    def step(self, action: Any) -> Beat: ...

    def picture(self) -> np.ndarray | None:  # [height, width, 3]
        """What a player would see, if the environment can draw it."""

    def mark(self) -> Any:
        """The present moment, for `return_to` on any stage of this task."""

    def return_to(self, mark: Any, seed: int) -> Any:
        """The observation at that moment. What is left to chance from there on follows `seed`."""

    def close(self) -> None: ...


def why_it_cannot_draw(stage: Stage) -> str | None:
    try:
        return "its render_mode is not rgb_array." if stage.picture() is None else None
    except Exception as error:  # Each simulator has its own for a missing display or library.
        return str(error) or type(error).__name__
