"""These tests run on the real GPU where there is one, and else on the stand-in."""

import os
from pathlib import Path

import pytest
import torch

from tests.gpu import stand_in

REAL_GPU = torch.cuda.is_available()


@pytest.fixture
def gpu(monkeypatch):
    """A GPU in this process. Its float32 is as exact as the CPU's."""
    if REAL_GPU:
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
        yield
    else:
        with stand_in.installed():
            yield


@pytest.fixture
def gpu_environment():
    """The environment variables with which a new process, and Ray's under it, have a GPU."""
    if REAL_GPU:
        return os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}
    paths = [str(Path(__file__).with_name("site")), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
