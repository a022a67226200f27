"""Which of a batch's steps become samples, and in which order."""

import torch
from torch import Tensor

from gmac_dist.algorithms.rollout import Steps, stack_frames

_STACKS_AT_ONCE = 512


class AllSteps:
    """Selects every step, in time-major order."""

    def __init__(self, steps: Steps[Tensor]) -> None:
        self._steps = steps

    def observations(self) -> Tensor:  # [N, ...]
        return self.flat(stack_frames(self._steps.frames[:-1], self._steps.ages[:-1]))

    def flat(self, table: Tensor) -> Tensor:  # [T, B, ...] -> [N, ...]
        return table.flatten(0, 1)

    def table(self, flat: Tensor) -> Tensor:  # [N, ...] -> [T, B, ...]
        return flat.unflatten(0, self._steps.used.shape)


class UsedSteps(AllSteps):
    """Selects the steps that count, environment by environment."""

    def __init__(self, steps: Steps[Tensor]) -> None:
        super().__init__(steps)
        self._columns, self._times = steps.used.T.nonzero().T

    def observations(self) -> Tensor:
        frames, ages = self._steps.frames, self._steps.ages
        window = torch.arange(len(frames) - len(ages) + 1, device=frames.device).unsqueeze(-1)
        parts = zip(
            *(index.split(_STACKS_AT_ONCE) for index in (self._times, self._columns)), strict=True
        )
        return torch.cat(
            [stack_frames(frames[t + window, b], ages[None, t, b])[0] for t, b in parts]
        )

    def flat(self, table: Tensor) -> Tensor:
        return table[self._times, self._columns]

    def table(self, flat: Tensor) -> Tensor:
        blank = flat.new_zeros(*self._steps.used.shape, *flat.shape[1:])
        return blank.index_put_((self._times, self._columns), flat)
