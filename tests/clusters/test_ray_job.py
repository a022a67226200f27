import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster.local import LocalCluster
from tests.support import GMAC, assert_consistent

MINE = """
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv

def pole():
    assert len(list(Path("data").iterdir())) == 500
    with open({seen!r}, "a") as seen:
        print(Path.cwd(), file=seen)
    return CartPoleEnv()
"""


@pytest.fixture
def short_folder():
    """Ray keeps sockets in it, and pytest's own paths can be too long for those."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield folder


def test_a_job_runs_from_its_working_folder_on_every_node(tmp_path, short_folder, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    monkeypatch.setenv("RAY_TMPDIR", short_folder)
    code, seen = tmp_path / "code", tmp_path / "seen"
    (code / "data").mkdir(parents=True)
    for number in range(500):
        (code / f"data/{number}").touch()
    (code / "mine.py").write_text(MINE.format(seen=str(seen)))
    train = ["env", f"HOME={tmp_path}", GMAC, "train", "mine:pole", "--steps=1", "--workers=2"]
    with LocalCluster() as cluster:
        cluster.add_node()
        cluster.add_node()
        submit = [Path(GMAC).with_name("ray"), "job", "submit", "--address", cluster.jobs_address]
        subprocess.run(
            [*submit, "--working-dir", ".", "--", *train], cwd=code, check=True, timeout=250
        )
    # Nodes that shared a copy would only sometimes be caught unpacking it over each other.
    assert len(set(seen.read_text().splitlines())) == 3
    (run,) = (tmp_path / "runs").iterdir()  # Not in the copy, which Ray deletes.
    assert_consistent(run)
    assert json.loads((run / "summary.json").read_text())["workers"] == 2
