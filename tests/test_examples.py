import runpy
from contextlib import nullcontext

import pytest

from gmac_dist.runtime.connect import embedded_ray
from tests.support import ROOT

OUTCOMES = {
    "own_critic": lambda names: names["run"].summary["stopped_by"] == "target_score",
    "own_environment": lambda names: names["score"] > -4,
    "own_network": lambda names: names["run"].summary["stopped_by"] == "target_score",
    "play_with_onnx": lambda names: names["score"] >= 200,
    "ray_tune": lambda names: names["best"] == {"lr": 1e-3},
    "rllib_plug_in": lambda names: names["score"] >= 200,
}


@pytest.mark.parametrize("example", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))  # RLlib makes a folder there.
    # Tune and RLlib would start a Ray that looks for a cloud, so they get one that does not.
    with embedded_ray(2, 0, 200 * 2**20) if example.startswith(("ray", "rllib")) else nullcontext():
        names = runpy.run_path(f"{ROOT}/examples/{example}.py", run_name="__main__")
    assert OUTCOMES[example](names)
