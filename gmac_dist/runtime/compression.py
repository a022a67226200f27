"""LZ4 for image rollouts that leave their node."""

from typing import Any, NamedTuple

import lz4.block
import numpy as np

from gmac_dist.actor_critic.rollout import Rollout, Steps

_WORTHWHILE = 0.8  # Of the original size.


class PackedRollout(NamedTuple):
    rest: Rollout
    rows: list[bytes]  # One per copy: consecutive frames are alike, and LZ4 looks back 64 KiB.
    shape: tuple[int, ...]

    @classmethod
    def of(cls, rollout: Any) -> Any:
        """Other payloads stay as they are, and so do vectors and noisy images."""
        if not isinstance(rollout, Steps) or (frames := rollout.frames).dtype != np.uint8:
            return rollout
        rows = [lz4.block.compress(frames[:, copy].tobytes()) for copy in range(frames.shape[1])]
        if sum(map(len, rows)) > _WORTHWHILE * frames.nbytes:
            return rollout
        return cls(rollout._replace(frames=frames[:0]), rows, frames.shape)

    def unpack(self) -> Rollout:
        frames = np.empty(self.shape, np.uint8)
        for column, row in zip(frames.swapaxes(0, 1), self.rows, strict=True):
            column[:] = np.frombuffer(lz4.block.decompress(row), np.uint8).reshape(column.shape)
        return self.rest._replace(frames=frames)
