"""Keeps what environments print and open out of a command's result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def environments_aside() -> Iterator[None]:
    # Gymnasium draws with pygame, which would look for a screen and a sound card.
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    with redirect_stdout(sys.stderr):
        yield
