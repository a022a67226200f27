"""Encodes pictures as an MP4 video."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gmac_dist.errors import import_extra

FRAMES_PER_SECOND = 15  # Atari's own pace, at one picture per step.


def require_encoder() -> None:
    import_extra("imageio_ffmpeg", extra="video")


def encode_video(pictures: Iterable[np.ndarray]) -> bytes:
    imageio = import_extra("imageio.v2", extra="video")
    # A key frame each second keeps seeking quick.
    options = ["-preset", "veryfast", "-crf", "24", "-g", str(FRAMES_PER_SECOND)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with imageio.get_writer(
            file, fps=FRAMES_PER_SECOND, quality=None, output_params=options
        ) as writer:
            for picture in pictures:
                writer.append_data(picture)
        return file.read_bytes()
