import shutil

import pytest
import torch

import gmac_dist

pytest.register_assert_rewrite("tests.support")
torch.set_num_threads(1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def _short_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("short") / "run"
    return gmac_dist.train("CartPole-v1", workers=0, steps=4096, out=path, quiet=True).path


@pytest.fixture
def stored_run(_short_run, out):
    """A moved copy of a finished run of 4,096 steps."""
    return shutil.copytree(_short_run, out)
