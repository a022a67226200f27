"""Rollouts, which hold each frame once, and the rebuilding of frame stacks from them."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

_Array = TypeVar("_Array", np.ndarray, Tensor)


class Steps(NamedTuple, Generic[_Array]):
    """T steps of B copies, whose observations are stacks of S frames. Axis 1 is the copy."""

    frames: _Array  # [T + S, B, ...], rows t to t + S - 1 make up observation t
    ages: _Array  # [T + 1, B], steps since the last reset, counted up to S - 1
    actions: _Array  # [T, B, ...]
    log_probs: _Array  # [T, B]
    predictions: _Array  # [T, B, P], the critic's, under the weights that acted
    rewards: _Array  # [T, B], clipped if the run clips, never scaled
    terminated: _Array  # [T, B]
    truncated: _Array  # [T, B]
    keys: _Array  # [T, B], see `rl.noise`
    # The S frames of each observation at which a time limit struck, by copy and then by time.
    final_frames: _Array  # [S, truncations, ...]
    fresh: _Array  # [T, B], whether the step is the first of its game
    memory: _Array  # [1, B, 2 H], the LSTM's before the first step
    used: _Array  # [T, B], false after a copy's game where chunks are whole episodes


Rollout = Steps[np.ndarray]


def join(rollouts: Sequence[Rollout], device: torch.device) -> Steps[Tensor]:
    """The rollouts side by side on `device`."""
    longest = max(len(rollout.rewards) for rollout in rollouts)
    rollouts = [_padded(rollout, longest) for rollout in rollouts]
    # Arrays from the object store are read-only, so they are copied rather than wrapped.
    fields = (
        [torch.tensor(part, device=device) for part in f] for f in zip(*rollouts, strict=True)
    )
    return Steps(*(torch.cat(parts, 1) if len(parts) > 1 else parts[0] for parts in fields))


def _padded(rollout: Rollout, length: int) -> Rollout:
    """Whole episodes differ in length."""
    if not (missing := length - len(rollout.rewards)):
        return rollout
    longer = {
        name: np.concatenate([part, np.zeros_like(part, shape=(missing, *part.shape[1:]))])
        for name, part in rollout._asdict().items()
        if name not in ("final_frames", "memory")
    }
    return rollout._replace(**longer)


def stack_frames(
    frames: Tensor,  # [T + S - 1, B, ...]
    ages: Tensor,  # [T, B]
) -> Tensor:  # [T, B, ...] if S is 1, else [T, B, ..., S]
    """Observations, with zeros in place of frames from before a reset, as the emulator has them."""
    length = len(ages)
    if len(frames) == length:
        return frames
    assert len(frames) == length + 3 and frames.dtype == torch.uint8
    # Four bytes side by side are one int32, and whole words are much faster than strided bytes.
    words = frames.int()
    pairs = words[:-1].add(words[1:], alpha=1 << 8)
    stacks = pairs[:-2].add(pairs[2:], alpha=1 << 16)
    stacks &= (-1 << 8 * (3 - ages.int()))[..., None, None]
    return stacks.unsqueeze(-1).view(torch.uint8)
