"""Every method learns, from its defaults, on real Ray workers."""

import numpy as np
import pandas as pd
import pytest
import torch

import gmac_dist
from gmac_dist.rl.energy import energy_distance
from gmac_dist.rl.mixture import GaussianMixture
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
    assert run.episodes["slot"].nunique() == (32 if method["algo"] == "ppo" else 16)
    assert_consistent(out)


@pytest.mark.parametrize(
    "method",
    [
        {"critic": "iqac", "quantiles": 8},
        {"critic": "iqac-e", "quantiles": 8},
        {"algo": "reinforce", "critic": "none"},
        {"algo": "reinforce", "critic": "scalar", "send": "gradients"},
        {"algo": "actor-critic", "critic": "scalar"},
        {"algo": "actor-critic", "critic": "q", "workers": 1},  # It takes many round trips.
        {"algo": "a2c", "critic": "q-sa", "n_step": 8, "torsos": "separate"},
        {"algo": "trpo", "critic": "scalar"},
        {"algo": "trpo", "critic": "gmac"},
    ],
    ids=str,
)
def test_cartpole_with_the_rest_of_the_family(out, method):
    run = gmac_dist.train("CartPole-v1", target_score=475, out=out, **{"workers": 2} | method)
    assert run.summary["stopped_by"] == "target_score"
    assert_consistent(out)


def test_pendulum_pipelined(out):
    run = gmac_dist.train(
        "Pendulum-v1", schedule="pipelined", workers=2, target_score=-190, out=out
    )
    assert run.summary["stopped_by"] == "target_score"
    assert run.summary["staleness_max"] == 1
    assert gmac_dist.evaluate(out)["mean"] > -250


@pytest.mark.parametrize(
    ("critic", "distance", "between"),
    [("gmac", 0.03, 0.03), ("iqac-e", 0.15, 0.15), ("iqac", 0.3, 0.2)],
)
def test_the_critic_learns_both_peaks(out, critic, distance, between):
    """One Gaussian of the true mean and spread is 0.41 away, and has 0.38 between the peaks.

    The quantile Huber loss pulls the peaks inwards, so that its own minimum is 0.23 away.
    """
    settings = {"gamma": 1, "normalize_rewards": False, "steps": 40_000}
    settings |= {} if critic == "gmac" else {"quantiles": 16}
    gmac_dist.train(TwoPeaks, critic=critic, workers=0, out=out, **settings)
    returns = gmac_dist.load(out).value_distribution([0.0])
    truth = GaussianMixture.from_samples(torch.tensor([-2.0, 2.0]))
    assert energy_distance(returns, truth) < distance
    assert returns.cdf([-1, 1]).diff() < between
    # The truth itself has a CRPS of 1, and the distance adds half of itself.
    logged = pd.read_csv(out / "metrics.csv")["crps"].iloc[-1]
    assert logged == pytest.approx(1 + distance / 4, abs=0.05 + distance / 4)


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
