"""Every method learns, from its defaults, on real Ray workers."""

import numpy as np
import pandas as pd
import pytest
import torch

import gmac_dist
from tests.support import assert_consistent, saved
from tests.toys import TwoPeaks


@pytest.mark.parametrize("critic", ["gmac", "scalar"])
@pytest.mark.parametrize(
    "method",
    [
        {"algo": "ppo"},
        {"algo": "ppo", "send": "gradients"},
        {"algo": "a2c"},
        {"algo": "a2c", "send": "gradients"},
        {"algo": "a3c"},
        {"algo": "impala"},
    ],
    ids=str,
)
def test_cartpole(out, method, critic):
    run = gmac_dist.train(
        "CartPole-v1", critic=critic, workers=2, target_score=475, out=out, **method
    )
    assert run.summary["stopped_by"] == "target_score"
    assert pd.read_csv(out / "episodes.csv")["score"].tail(20).mean() >= 475
    assert (run.summary["staleness_max"] > 0) == (method["algo"] in ("a3c", "impala"))
    assert_consistent(out)


def test_pendulum_pipelined(out):
    run = gmac_dist.train(
        "Pendulum-v1", schedule="pipelined", workers=2, target_score=-190, out=out
    )
    assert run.summary["stopped_by"] == "target_score"
    assert run.summary["staleness_max"] == 1
    assert gmac_dist.evaluate(out)["mean"] > -250


def test_the_critic_learns_both_peaks(out):
    gmac_dist.train(TwoPeaks, workers=0, steps=60_000, gamma=1, out=out)
    weights, means, variances = gmac_dist.load(out).value_distribution([0.0])
    components = torch.distributions.Normal(means, variances.sqrt())

    def mass(low, high):
        return (
            weights * (components.cdf(torch.tensor(high)) - components.cdf(torch.tensor(low)))
        ).sum()

    assert mass(-2.5, -1.5) == pytest.approx(0.5, abs=0.08)
    assert mass(1.5, 2.5) == pytest.approx(0.5, abs=0.08)
    assert mass(-1.0, 1.0) < 0.03


@pytest.mark.parametrize("send", ["rollouts", "gradients"])
def test_one_ray_worker_and_two_reach_the_same_weights(tmp_path, send):
    settings = {"envs": 5, "rollout": 16, "minibatch": 32, "steps": 1, "precision": "float32"}
    one, two = (
        saved(gmac_dist.train("Pong", workers=n, send=send, out=tmp_path / str(n), **settings).path)
        for n in (1, 2)
    )
    assert one.state["updates"] == 1
    for name, array in one.section("model").items():
        np.testing.assert_allclose(two.section("model")[name], array, atol=1e-5, err_msg=name)
