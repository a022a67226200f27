"""Every method trains to the same weights on the GPU as on the CPU."""

from dataclasses import replace

import pytest

from gmac_dist.selfplay.settings import GameRequest
from tests.gpu.training import as_vector, assert_gpu_equals_cpu, assert_same_training, train
from tests.support import make_job

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize(
    ("env", "method"),
    [
        ("CartPole-v1", {"minibatch": 8, "epochs": 1, "optimizer": "muon"}),
        ("CartPole-v1", {"minibatch": 8, "epochs": 1, "send": "gradients", "critic": "scalar"}),
        ("CartPole-v1", {"epochs": 1, "schedule": "async", "decoupled_clip": True}),
        ("CartPole-v1", {"algo": "a2c", "critic": "iqac", "quantiles": 4, "schedule": "pipelined"}),
        ("CartPole-v1", {"algo": "a3c", "optimizer": "rmsprop"}),
        ("CartPole-v1", {"algo": "actor-critic", "critic": "q"}),
        ("CartPole-v1", {"algo": "reinforce", "critic": "none", "steps": 100}),
        ("CartPole-v1", {"epochs": 1, "lstm": 8}),
        ("Pendulum-v1", {"algo": "impala", "critic": "iqac-e", "quantiles": 4}),
        ("Pendulum-v1", {"algo": "trpo", "epochs": 2, "steps": 32}),
        ("Pendulum-v1", {"epochs": 1, "critic": "q-sa", "n_step": 3, "torsos": "separate"}),
        ("tests.toys:Toy", {"epochs": 1, "env_kwargs": {"ending": "truncated"}}),
        ("tests.toys:Match", {"epochs": 1, "critic": "tests.own_code:Absolute"}),
        ("tests.toys:Match", {"algo": "a2c", "network": "impala"}),
        ("tests.lab_envs:Masked", {"epochs": 1, "critic": "q", "schedule": "pipelined"}),
        ("tests.lab_envs:Nested", {"epochs": 1}),
        ("tests.lab_envs:Board", {"epochs": 1}),
        ("CartPole-v1", {"epochs": 1, "network": "tests.own_code:Narrow"}),
    ],
    ids=str,
)
def test_actor_critics(env, method):
    job = make_job(env, **{"envs": 4, "rollout": 4, "steps": 80} | method)
    assert_gpu_equals_cpu(job, workers=2 if "send" in method or "a3c" in method.values() else 1)


def test_the_gpu_preset_on_atari():
    assert_gpu_equals_cpu(make_job("Breakout", preset="gpu", envs=4, rollout=2, epochs=1, steps=40))


def test_replayed_updates_equal_eager_ones_in_bfloat16(monkeypatch):
    """The two devices round bfloat16 differently, so here the GPU is its own reference."""
    job = make_job("tests.toys:Match", envs=4, rollout=2, epochs=1, steps=56, precision="bfloat16")
    replayed = train(job, "cuda")
    job = replace(job, eager=True)
    assert_same_training(replayed, train(job, "cuda"), as_vector(job.first_snapshot()), 1e-4)


@pytest.mark.parametrize("recipe", ["zero", "alphago"])
def test_self_play(tmp_path, recipe):
    pytest.importorskip("pyspiel")
    from gmac_dist.selfplay.job import GameJob

    (records := tmp_path / "games.txt").write_text("4 0 8 2 1 7 6\n0 4 1 2 6 3 5\n")
    small = {"channels": 4, "blocks": 0, "envs": 4, "simulations": 2, "minibatch": 16}
    stages = {"records": records, "imitation_steps": 20, "reinforce_steps": 30, "steps": 150}
    own = {"steps": 64, "reuse": 2} if recipe == "zero" else stages
    values = {"game": "tic_tac_toe", "recipe": recipe, "precision": "float32", "optimizer": "adam"}
    assert_gpu_equals_cpu(GameJob.of(GameRequest.parse(values | small | own)))
