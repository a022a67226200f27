import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest

import gmac_dist
from gmac_dist.distributed.connect import embedded_ray
from tests.support import ROOT

OUTCOMES = {
    "auxiliary_loss": lambda names: names["run"].metrics["reward_error"].iloc[-1] < 0.005,
    "kl_penalty": lambda names: names["run"].summary["stopped_by"] == "target_score",
    "risk_averse": lambda names: names["choices"] == {"PPO": 1, "RiskAverse": 0},
    "own_critic": lambda names: names["run"].summary["stopped_by"] == "target_score",
    "own_environment": lambda names: names["score"] > -4,
    "own_network": lambda names: names["run"].summary["stopped_by"] == "target_score",
    "play_with_onnx": lambda names: names["score"] >= 200,
    "ray_tune": lambda names: names["best"] == {"lr": 1e-3},
    "record_games": lambda names: names["against_imitation"]["mean"] > 0.25,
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


def test_a_new_part_takes_one_file_and_one_line(tmp_path):
    """Follows what each example says, in a copy of the package."""
    registry = shutil.copytree(ROOT / "gmac_dist", tmp_path / "gmac_dist") / "config/registry.py"
    for example in ROOT.glob("examples/new_parts/*.py"):
        recipe = r"Save as (\S+), and add to (\w+) in[^:]+:\n\n(.+\n)"
        home, table, line = re.search(recipe, example.read_text()).groups()
        shutil.copy(example, tmp_path / home)
        registry.write_text(re.sub(rf"({table} = .\n)", rf"\1{line}", registry.read_text()))
    flags = "VectorCartPole --critic median --target-score 200 --out run"
    command = [sys.executable, "-m", "gmac_dist", "train", *flags.split()]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert gmac_dist.Run.open(tmp_path / "run").summary["stopped_by"] == "target_score"
