"""Encodes pictures as an MP4 video."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gmac_dist.errors import import_extra

FRAMES_PER_SECOND = 15  # Atari's own pace, at one picture per step.
_LEAST_SIDE = 640


def require_encoder() -> None:
    import_extra("imageio_ffmpeg", extra="video")


def encode_video(pictures: Iterable[np.ndarray]) -> bytes:
    imageio = import_extra("imageio.v2", extra="video")
    # A key frame each second keeps seeking quick.
    options = ["-preset", "veryfast", "-crf", "24", "-g", str(FRAMES_PER_SECOND)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with imageio.get_writer(
            file, fps=FRAMES_PER_SECOND, quality=None, macro_block_size=2, output_params=options
        ) as writer:
            for picture in pictures:
                writer.append_data(_fit_to_encode(picture))
        return file.read_bytes()


def _fit_to_encode(picture: np.ndarray) -> np.ndarray:
    """Small pictures are enlarged, which players would do with blur. Sides must be even."""
    if (scale := _LEAST_SIDE // max(picture.shape[:2])) > 1:
        picture = picture.repeat(scale, 0).repeat(scale, 1)
    return picture[: len(picture) // 2 * 2, : picture.shape[1] // 2 * 2]
