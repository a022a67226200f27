"""Storage for a rollout while it is being played."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gmac_dist.envs.task import Step


class Tape:
    """What the environments gave. Shapes are as in `Steps`, and rewards are raw."""

    def __init__(
        self, length: int, window: np.ndarray, ages: np.ndarray, fresh: np.ndarray
    ) -> None:
        self._depth, copies = window.shape[:2]
        self.frames = np.empty((length + self._depth, *window.shape[1:]), window.dtype)
        self.ages = np.zeros((length + 1, copies), np.uint8)
        self.frames[: self._depth], self.ages[0] = window, ages
        self.rewards = np.empty((length, copies))
        self.terminated, self.truncated = np.empty((2, length, copies), bool)
        self.fresh = np.tile(fresh, (length + 1, 1))
        self._finals: dict[tuple[int, int], np.ndarray] = {}

    @classmethod
    def joined(cls, tapes: Sequence[Self]) -> Self:
        """Tapes of one length that follow each other."""
        first, length = tapes[0], len(tapes[0].rewards)
        whole = cls(
            length * len(tapes), first.frames[: first._depth], first.ages[0], first.fresh[0]
        )
        for start, tape in zip(range(0, len(whole.rewards), length), tapes, strict=True):
            for name in ("frames", "ages", "rewards", "terminated", "truncated", "fresh"):
                part = getattr(tape, name)
                getattr(whole, name)[start : start + len(part)] = part
            whole._finals |= {(copy, start + t): x for (copy, t), x in tape._finals.items()}
        return whole

    @property
    def reset(self) -> np.ndarray:  # [T, B]
        """Whether the step was the last of its game."""
        return self.fresh[1:]

    def window(self, t: int, columns: slice) -> tuple[Tensor, Tensor]:
        """The frames and ages from which `stack_frames` makes observation `t`."""
        frames, ages = self.frames[t : t + self._depth, columns], self.ages[t : t + 1, columns]
        return torch.from_numpy(frames), torch.from_numpy(ages)

    def record(self, t: int, columns: slice, step: Step) -> None:
        self.frames[t + self._depth, columns] = step.frames
        if self._depth > 1:
            older = np.minimum(self.ages[t, columns] + 1, self._depth - 1)
            self.ages[t + 1, columns] = older * ~step.reset
        self.rewards[t, columns] = step.rewards
        self.terminated[t, columns] = step.terminated
        self.truncated[t, columns] = step.truncated
        self.fresh[t + 1, columns] = step.reset
        for row in step.truncated.nonzero()[0]:
            column = columns.start + row
            history = self.frames[t + 1 : t + self._depth, column]
            self._finals[column, t] = np.concatenate([history, step.final_frames[row, None]])

    def final_frames(self) -> np.ndarray:
        windows = [self._finals[place] for place in sorted(self._finals)]
        return np.stack(windows, axis=1) if windows else self.frames[: self._depth, :0]
