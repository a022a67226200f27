"""Boards and maps that are too small for images."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

import gmac_dist
from gmac_dist.envs.observations import Layout
from gmac_dist.networks.normalizer import Normalizer
from gmac_dist.rl.moments import Moments
from tests.lab_envs import Board
from tests.support import make_job
from tests.toys import Strict


@pytest.mark.parametrize(
    ("shape", "dtype", "grid"),
    [
        ((10, 10, 4), bool, (10, 10, 4)),
        ((4, 10, 10), np.float32, (10, 10, 4)),
        ((7, 7, 20), np.uint8, (7, 7, 20)),
        ((3, 6, 7), np.int8, (6, 7, 3)),
        ((6, 7), np.int8, (6, 7, 1)),
        ((4, 7, 7, 3), np.uint8, (7, 7, 12)),
        ((4, 17), np.float32, None),
        ((2, 9), np.int8, None),
        ((84, 84, 1), np.float32, None),
    ],
)
def test_what_counts_as_a_grid(shape, dtype, grid):
    layout = Layout(Box(0, 1 if dtype is bool else 5, shape, dtype), grids=True)
    assert [leaf.shape for leaf in layout.grids] == [grid] * bool(grid)


def test_a_thing_looks_the_same_in_every_cell():
    layout = Layout(Dict(grid=Box(0, 9, (2, 4, 4)), speed=Box(0, 9, (1,))), grids=True)
    seen = np.random.default_rng(0).random((500, 33)) * np.arange(1, 34)
    (normalizer := Normalizer(layout, True)).fit_observations(Moments.of(seen))
    speed, grid = normalizer(torch.tensor(seen).float(), torch.float32).split([1, 32], 1)
    for part in (speed, *grid.reshape(-1, 2).T):
        assert (part.mean(), part.std()) == pytest.approx((0, 1), abs=0.01)
    assert len(normalizer.gain.unique()) == 3


@pytest.mark.parametrize("send", ["rollouts", "gradients"])
def test_convolutions_learn_on_workers(out, send, capsys):
    run = gmac_dist.train(Board, workers=2, send=send, target_score=2.9, steps=60_000, out=out)
    assert "convolutions on a grid of 3 x 3 x 2" in capsys.readouterr().out
    assert run.summary["stopped_by"] == "target_score"


def test_your_network_gets_channels_first():
    def network(shape):
        assert shape == (2, 3, 3)
        return nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten())

    assert make_job(Board, network=network).update_rule("cpu").model.feature_size == 4


def test_onnx_reads_a_grid_as_load_does(out):
    space = Dict(grid=Box(0, 9, (2, 4, 4), np.int8), speed=Box(0, 9, (1,)))
    settings = {"envs": 2, "rollout": 8, "steps": 32, "workers": 0}
    gmac_dist.train(lambda: Strict(space, Discrete(2)), out=out, **settings)
    batch = (policy := gmac_dist.load(out)).spaces.stack([space.sample() for _ in range(3)])
    (logits,) = onnxruntime.InferenceSession(gmac_dist.export(out)).run(["logits"], batch)
    np.testing.assert_allclose(logits, policy.logits(batch), atol=1e-4)


def test_minatar_is_found_and_another_familys_game_is_not_suggested():
    assert "convolutions on a grid of 10 x 10 x 4" in make_job("MinAtar/Breakout-v1").network
    with pytest.raises(gmac_dist.RefusedError, match="Did you mean MinAtar/Breakout"):
        make_job("MinAtar/Brakout-v1")
    with pytest.raises(gmac_dist.RefusedError, match="install that") as refusal:
        make_job("MiniAtari/Breakout-v1")
    assert "ALE" not in str(refusal.value)


@pytest.mark.parametrize("env", [Board, "CartPole-v1"])
def test_a_network_for_images_is_refused(env):
    with pytest.raises(gmac_dist.RefusedError, match="needs images"):
        make_job(env, network="nature")
