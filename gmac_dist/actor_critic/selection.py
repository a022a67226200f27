"""Which of a batch's steps become samples, and in which order."""

import torch
from torch import Tensor

from gmac_dist.actor_critic.rollout import Steps, stack_frames

_STACKS_AT_ONCE = 512


class AllSteps:
    """Time-major."""

    def __init__(self, steps: Steps[Tensor]) -> None:
        self._steps = steps

    def observations(self) -> Tensor:  # [N, ...]
        return self.flat(stack_frames(self._steps.frames[:-1], self._steps.ages[:-1]))

    def flat(self, table: Tensor) -> Tensor:  # [T, B, ...] -> [N, ...]
        return table.flatten(0, 1)

    def table(self, flat: Tensor) -> Tensor:  # [N, ...] -> [T, B, ...]
        return flat.unflatten(0, self._steps.used.shape)


class UsedSteps(AllSteps):
    """One game after another, without the padding that short games get."""

    def __init__(self, steps: Steps[Tensor]) -> None:
        super().__init__(steps)
        self._copies, self._times = steps.used.T.nonzero().T

    def observations(self) -> Tensor:
        frames, ages = self._steps.frames, self._steps.ages
        window = torch.arange(len(frames) - len(ages) + 1, device=frames.device).unsqueeze(-1)
        parts = zip(
            *(index.split(_STACKS_AT_ONCE) for index in (self._times, self._copies)), strict=True
        )
        return torch.cat(
            [stack_frames(frames[t + window, b], ages[None, t, b])[0] for t, b in parts]
        )

    def flat(self, table: Tensor) -> Tensor:
        return table[self._times, self._copies]

    def table(self, flat: Tensor) -> Tensor:
        blank = flat.new_zeros(*self._steps.used.shape, *flat.shape[1:])
        return blank.index_put_((self._times, self._copies), flat)
