"""Measures the observations of a rollout, for the model's scaling."""

import numpy as np
import torch
from torch import Tensor

from gmac_dist.actor_critic.rollout import stack_frames
from gmac_dist.actor_critic.tape import Tape
from gmac_dist.agent.network import to_array
from gmac_dist.envs.observations import Layout
from gmac_dist.rl.moments import Moments

_IMAGES_EVERY = 64  # Steps. Measuring every image would cost as much as acting on it.


def observation_moments(
    tape: Tape, used: np.ndarray, layout: Layout, phase: int, device: torch.device
) -> Moments:
    """Images are measured at row `phase`, and at every `_IMAGES_EVERY`th before and after it."""
    length = len(used)

    def pixels(t: int) -> Tensor:
        frames, ages = (part[:, used[t]].to(device) for part in tape.window(t, slice(None)))
        return stack_frames(frames, ages)[0]

    if layout.images and not layout.vectors:
        times = range(phase % _IMAGES_EVERY, length, _IMAGES_EVERY)
        return sum((_of_pixels(pixels(t)) for t in times if used[t].any()), Moments.empty())
    vectors = Moments.of(layout.vector_of(tape.frames[:-1][used]))
    if not layout.images:
        return vectors
    last = tape.frames[used.sum(0) - 1, np.arange(used.shape[1])]  # These stand for all steps.
    images = _of_pixels(torch.from_numpy(last[:, 4 * layout.vector_size :]))
    return Moments(
        vectors.count,
        np.append(vectors.mean, images.mean),
        np.append(vectors.variance, images.variance),
    )


def _of_pixels(pixels: Tensor) -> Moments:
    """Whole numbers add up exactly, so the result is the same on every device."""
    whole = pixels.int()
    mean, square = (to_array(x.sum(0)) / len(whole) for x in (whole, whole * whole))
    return Moments(len(whole), mean, square - mean**2)
