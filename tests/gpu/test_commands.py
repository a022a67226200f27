"""The commands on a GPU."""

import json
import subprocess
import sys

import pytest
import torch

import gmac_dist
from gmac_dist.cli import main
from gmac_dist.rl import energy
from tests.gpu.training import as_vector, assert_same_training
from tests.support import ROOT, assert_consistent, make_job, saved

SMALL = {"envs": 4, "rollout": 2, "minibatch": 4, "epochs": 1, "precision": "float32"}


def test_breakout_through_ray_takes_the_gpu_by_itself_and_equals_the_cpu(tmp_path, gpu_environment):
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    command = [sys.executable, "-m", "gmac_dist", "train", "Breakout", "--steps=40", *flags]
    options = {"env": gpu_environment, "cwd": ROOT, "capture_output": True, "text": True}
    result = subprocess.run([*command, "--out", tmp_path / "gpu"], **options)
    assert result.returncode == 0, result.stderr
    assert "pipelined, sending rollouts, preset gpu" in result.stdout
    assert "learner on cuda (1 thread), 1 worker on cuda" in result.stdout
    assert "eagerly" not in result.stderr

    config, on_cpu = tmp_path / "gpu/config.yaml", tmp_path / "cpu"
    gmac_dist.train(config=config, device="cpu", precision="float32", workers=0, out=on_cpu)
    start = as_vector(make_job("Breakout", preset="gpu").first_snapshot())
    assert_same_training(as_vector(saved(tmp_path / "gpu")), as_vector(saved(on_cpu)), start)


def test_a_run_moves_between_devices_and_stays_the_same(tmp_path, gpu):
    def train(name, *devices):
        common = {"workers": 0, "precision": "float32"}
        settings = SMALL | common | {"preset": "cpu", "lr_schedule": "constant", "steps": 16}
        run = gmac_dist.train("CartPole-v1", device=devices[0], out=tmp_path / name, **settings)
        for number, device in enumerate(devices[1:], 2):
            summary = gmac_dist.resume(run.path, device=device, steps=16 * number, **common).summary
            assert summary["device"] == device
        assert_consistent(run.path)
        return as_vector(saved(run.path))

    start = as_vector(make_job("CartPole-v1").first_snapshot())
    moved, stayed = train("a", "cuda", "cpu", "cuda"), train("b", "cpu", "cpu", "cpu")
    assert_same_training(moved, stayed, start)


def test_eval_and_inspect_take_the_gpu_for_images(out, gpu, monkeypatch, capsys):
    gmac_dist.train("tests.toys:Sides", workers=0, device="cpu", steps=8, out=out, **SMALL)
    devices, forward = set(), gmac_dist.networks.model.ActorCritic.forward

    def noting(model, observations):
        devices.add(observations.device.type)
        return forward(model, observations)

    monkeypatch.setattr(gmac_dist.networks.model.ActorCritic, "forward", noting)
    capsys.readouterr()
    assert main(["eval", str(out), "--trust", "--episodes", "8", "--json"]) == 0
    assert devices == {"cuda"}
    on_cpu = gmac_dist.evaluate(out, trust=True, episodes=8, device="cpu")
    assert json.loads(capsys.readouterr().out)["scores"] == on_cpu["scores"]

    pytest.importorskip("imageio_ffmpeg")
    devices.clear()
    assert main(["inspect", str(out), "--trust", "--returns", "4"]) == 0
    assert devices == {"cuda"}


def test_doctor_says_whether_the_gpu_agrees_with_the_cpu(gpu, monkeypatch, capsys):
    main(["doctor"])
    assert f"({torch.cuda.get_device_name(0)}) agrees with the CPU" in capsys.readouterr().out

    def wrong_on_a_gpu(prediction, target):
        return energy.energy_loss(prediction, target) * (-1 if target.means.is_cuda else 1)

    monkeypatch.setattr("gmac_dist.networks.critics.gmac.energy_loss", wrong_on_a_gpu)
    assert main(["doctor"]) == 1
    assert "does not agree with the CPU" in capsys.readouterr().out
