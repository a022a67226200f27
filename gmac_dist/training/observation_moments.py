"""Measures the observations of a rollout, for the model's scaling."""

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.model import to_array
from gmac_dist.envs.observations import Layout
from gmac_dist.rl.moments import Moments
from gmac_dist.training.rollout import stack_frames
from gmac_dist.training.tape import Tape

_IMAGES_EVERY = 64  # Steps. Measuring every image would cost as much as acting on it.


def observation_moments(
    tape: Tape, layout: Layout, steps_before: int, device: torch.device
) -> Moments:
    length = len(tape.rewards)

    def pixels(t: int) -> Tensor:
        return stack_frames(*(part.to(device) for part in tape.window(t, slice(None))))[0]

    if layout.images and not layout.vectors:
        # The last step of the first rollout is one of these, so that scaling starts at once.
        times = range((length - 1 - steps_before) % _IMAGES_EVERY, length, _IMAGES_EVERY)
        return sum((_of_pixels(pixels(t)) for t in times), Moments.empty())
    vectors = Moments.of(np.concatenate(layout.vector_of(tape.frames[:-1])))
    if not layout.images:
        return vectors
    images = _of_pixels(pixels(length - 1)[:, 4 * layout.vector_size :])  # Stand for all steps.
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
