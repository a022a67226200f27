"""Rollouts, which hold each frame once, and the rebuilding of frame stacks from them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import lz4.block
import numpy as np
import torch
from torch import Tensor

from gmac_dist.config import Settings
from gmac_dist.envs.observations import Layout
from gmac_dist.envs.task import Task, VectorStep
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.network import to_array

_WORTHWHILE = 0.8  # Compression must bring the frames down to this share of their size.


class Steps[Array: (np.ndarray, Tensor)](NamedTuple):
    """T steps of B environments. Each observation is a stack of S frames."""

    frames: Array  # [T + S, B, ...], rows t to t + S - 1 make up observation t
    ages: Array  # [T + 1, B], steps since the last reset, counted up to S - 1
    actions: Array  # [T, B, ...]
    log_probs: Array  # [T, B]
    predictions: Array  # [T, B, P], the critic's, under the weights that acted
    rewards: Array  # [T, B], clipped if the run clips, never scaled
    terminated: Array  # [T, B]
    truncated: Array  # [T, B]
    keys: Array  # [T, B], see `rl.noise`
    # The S frames of each observation at a truncation, ordered by environment and then by time.
    final_frames: Array  # [S, truncations, ...]
    episode_starts: Array  # [T, B], whether the step is the first of its episode
    lstm_state: Array  # [1, B, 2 H], before the first step
    used: Array  # [T, B], false for the padding after a whole episode, and for skipped steps
    masks: Array  # [T + 1, B, A], the allowed actions. A is 0 without masks.
    final_masks: Array  # [1, truncations, A], those of the final frames


Rollout = Steps[np.ndarray]


def join(rollouts: Sequence[Rollout], device: torch.device) -> Steps[Tensor]:
    """The rollouts as one, on `device`."""
    return Steps(*(torch.from_numpy(field).to(device) for field in concatenate(rollouts)))


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    """Joins rollouts along the environment axis, into new arrays in time-major order."""
    longest = max(len(rollout.rewards) for rollout in rollouts)

    def joined(*parts: np.ndarray) -> np.ndarray:
        rows, _, *rest = parts[0].shape
        shape = rows, sum(part.shape[1] for part in parts), *rest
        return np.concatenate(parts, 1, out=np.empty(shape, parts[0].dtype))

    return Steps(*map(joined, *(_padded(rollout, longest) for rollout in rollouts)))


def _padded(rollout: Rollout, length: int) -> Rollout:
    """Pads a rollout with zeros, since whole episodes differ in length."""
    if not (missing := length - len(rollout.rewards)):
        return rollout
    longer = {
        name: np.concatenate([part, np.zeros_like(part, shape=(missing, *part.shape[1:]))])
        for name, part in rollout._asdict().items()
        if name not in ("final_frames", "final_masks", "lstm_state")
    }
    return rollout._replace(**longer)


@torch.no_grad()
def made_up_rollout(model: ActorCritic, task: Task, settings: Settings) -> Rollout:
    """A rollout for warming up: a whole batch's shapes, with random observations and rewards."""
    layout, stack = task.spaces.layout, task.stack
    length, num_envs = shape = settings.rollout, settings.envs
    frame = layout.shape[:-1] if stack > 1 else layout.shape
    frames = noise_frames(layout, (length + stack, num_envs, *frame))
    features = torch.zeros(model.feature_size, device=model.device)
    action = model.actor.most_likely(features)
    prediction = model.predict(features, features.new_zeros((), dtype=torch.int64))
    return Rollout(
        frames=frames,
        ages=np.zeros((length + 1, num_envs), np.uint8),
        actions=to_array(action.new_zeros(shape + action.shape)),
        log_probs=np.zeros(shape, np.float32),
        predictions=np.zeros(shape + prediction.shape, np.float32),
        rewards=np.random.default_rng(0).normal(size=shape).astype(np.float32),
        terminated=np.zeros(shape, bool),
        truncated=np.zeros(shape, bool),
        keys=np.zeros(shape, np.int64),
        final_frames=frames[:stack, :0],
        episode_starts=np.zeros(shape, bool),
        lstm_state=np.zeros((1, num_envs, model.lstm_state_size), np.float32),
        used=np.ones(shape, bool),
        masks=np.ones((length + 1, num_envs, task.spaces.mask_size), bool),
        final_masks=np.ones((1, 0, task.spaces.mask_size), bool),
    )


def noise_frames(layout: Layout, shape: tuple[int, ...]) -> np.ndarray:
    """Random frames for warming up. On zeros, a wrong replay would agree with an eager call."""
    # Bytes this small are finite in any part of a packed observation.
    return np.random.default_rng(0).integers(64, size=shape, dtype=np.uint8).astype(layout.dtype)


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


class Start(NamedTuple):
    """The state of B environments before a rollout's first step."""

    frames: np.ndarray  # [S, B, ...]
    ages: np.ndarray  # [B]
    episode_starts: np.ndarray  # [B]
    masks: np.ndarray  # [B, A]


class RolloutBuffer:
    """Stores the environments' steps. Shapes are as in `Steps`, and rewards are raw."""

    def __init__(self, length: int, start: Start) -> None:
        window, ages, episode_starts, masks = start
        self._depth, num_envs = window.shape[:2]
        self.frames = np.empty((length + self._depth, *window.shape[1:]), window.dtype)
        self.ages = np.zeros((length + 1, num_envs), np.uint8)
        self.frames[: self._depth], self.ages[0] = window, ages
        self.rewards = np.empty((length, num_envs))
        self.terminated, self.truncated = np.empty((2, length, num_envs), bool)
        self.episode_starts = np.tile(episode_starts, (length + 1, 1))
        self.masks = np.tile(masks, (length + 1, 1, 1))
        self.used = np.ones((length, num_envs), bool)  # Whether the step counts.
        self.infos: dict[tuple[int, int], dict[str, float]] = {}  # By environment and time.
        self._finals: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def joined(cls, buffers: Sequence[Self]) -> Self:
        """Joins consecutive buffers of equal length into one."""
        first, length = buffers[0], len(buffers[0].rewards)
        whole = cls(length * len(buffers), first.state_at(0))
        for start, buffer in zip(range(0, len(whole.rewards), length), buffers, strict=True):
            for name, part in vars(buffer).items():
                if isinstance(part, np.ndarray):
                    getattr(whole, name)[start : start + len(part)] = part
                elif isinstance(part, dict):
                    getattr(whole, name).update({(e, start + t): x for (e, t), x in part.items()})
        return whole

    @property
    def reset(self) -> np.ndarray:  # [T, B]
        """Whether the step was the last of its episode."""
        return self.episode_starts[1:]

    def state_at(self, t: int) -> Start:
        frames = self.frames[t : t + self._depth].copy()
        return Start(frames, self.ages[t], self.episode_starts[t], self.masks[t])

    def window(self, t: int, columns: slice) -> tuple[Tensor, Tensor]:
        """The frames and ages from which `stack_frames` makes observation `t`."""
        frames, ages = self.frames[t : t + self._depth, columns], self.ages[t : t + 1, columns]
        return torch.from_numpy(frames), torch.from_numpy(ages)

    def record(self, t: int, columns: slice, step: VectorStep, masks: np.ndarray | None) -> None:
        """`masks` are those of the next step, if the run has any."""
        self.frames[t + self._depth, columns] = step.frames
        if self._depth > 1:
            older = np.minimum(self.ages[t, columns] + 1, self._depth - 1)
            self.ages[t + 1, columns] = older * ~step.reset
        self.rewards[t, columns] = step.rewards
        self.terminated[t, columns] = step.terminated
        self.truncated[t, columns] = step.truncated
        self.episode_starts[t + 1, columns] = step.reset
        if masks is not None:
            self.masks[t + 1, columns] = masks
        if step.skipped is not None:
            self.used[t, columns] = ~step.skipped
        for row, numbers in step.infos.items():
            self.infos[columns.start + row, t] = numbers
        for row in step.truncated.nonzero()[0]:
            column = columns.start + row
            history = self.frames[t + 1 : t + self._depth, column]
            frames = np.concatenate([history, step.final_frames[row, None]])
            mask = self.masks[t, column] if step.final_masks is None else step.final_masks[row]
            self._finals[column, t] = frames, mask[None].copy()

    def finals(self) -> tuple[np.ndarray, ...]:
        """The `final_frames` and `final_masks` of `Steps`."""
        if not self._finals:
            return self.frames[: self._depth, :0], self.masks[:1, :0]
        parts = zip(*(self._finals[place] for place in sorted(self._finals)), strict=True)
        return tuple(np.stack(part, axis=1) for part in parts)


class PackedRollout(NamedTuple):
    """A rollout with its images compressed by LZ4, for sending to another node."""

    rest: Rollout
    # Each environment's frames lie together, since they are alike and LZ4 looks back only 64 KiB.
    blocks: list[bytes]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, rollout: Rollout) -> Self | Rollout:
        """Vectors and noisy images are returned unchanged."""
        if (frames := rollout.frames).dtype != np.uint8:
            return rollout
        blocks = [lz4.block.compress(column.tobytes()) for column in frames.swapaxes(0, 1)]
        if sum(map(len, blocks)) > _WORTHWHILE * frames.nbytes:
            return rollout
        return cls(rollout._replace(frames=frames[:0]), blocks, frames.shape)

    def unpack(self) -> Rollout:
        frames = np.empty(self.shape, np.uint8)
        for column, block in zip(frames.swapaxes(0, 1), self.blocks, strict=True):
            column[:] = np.frombuffer(lz4.block.decompress(block), np.uint8).reshape(column.shape)
        return self.rest._replace(frames=frames)
