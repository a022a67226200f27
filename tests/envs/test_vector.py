"""The user's own vector environments."""

from functools import partial

import envpool
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import VectorWrapper

import gmac_dist
from gmac_dist.cli import main
from tests.lab_envs import Uneven, batched
from tests.support import first_weights, make_job, make_worker
from tests.toys import Toy

SKIPPING = partial(batched, wrapped=True)


def in_processes(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Uneven] * num_envs)


def pool(num_envs, wrapped=False):
    envs = envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)
    return VectorWrapper(envs) if wrapped else envs


def chunks(env, count=1, env_ids=None, **settings):
    job = make_job(env, **{"envs": 3, "rollout": 12} | settings)
    worker = make_worker(job, env_ids)
    collected = [worker.collect(first_weights(job)) for _ in range(count)]
    worker.close()
    return job, collected


@pytest.mark.parametrize(
    "env",
    [
        batched,
        in_processes,
        partial(batched, mode="SameStep", wrapped=True),
        partial(batched, mode="Disabled", wrapped=True),
    ],
    ids=["next step", "processes", "same step", "disabled"],
)
def test_it_gives_the_rollout_of_its_plain_environments(env):
    (plain,), (vector,) = chunks(Uneven)[1], chunks(env)[1]
    assert plain.payload.truncated.any() and plain.payload.terminated.any()
    for ours, theirs in zip(vector.payload, plain.payload, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert vector.notes.endings == plain.notes.endings


@pytest.mark.parametrize("rollout", [1, 7])
@pytest.mark.parametrize("stale", [False, True])
def test_a_step_that_is_spent_on_a_reset_is_neither_counted_nor_trained_on(rollout, stale):
    """Every real step pays 1, and a target is that plus the value of the state that follows."""
    settings = {"rollout": rollout, "critic": "scalar", "critic_target": "td", "gamma": 1}
    job, collected = chunks(SKIPPING, 30, **settings)
    replica = job.update_rule("cpu").replica
    with torch.no_grad():
        values = replica.model.forecast(replica.model(torch.arange(6.0)[:, None])).mean
    assert sum(chunk.steps for chunk in collected) < 30 * 3 * rollout
    for chunk in collected:
        batch, steps = replica.prepare([chunk.payload], stale=stale)[0], chunk.payload
        assert len(batch.rewards) == chunk.steps > 0
        assert (batch.rewards == 1).all()
        goes_on = torch.tensor(~steps.terminated.T[steps.used.T])
        expected = 1 + goes_on * values[batch.observations[:, 0].long() + 1]
        torch.testing.assert_close(batch.targets[:, 0], expected)
        for ending in chunk.notes.endings:
            assert ending.score == ending.length <= 4
            assert ending.info == {"is_success": ending.length % 2}


def test_environments_that_all_end_at_once_skip_nothing():
    _, collected = chunks(partial(SKIPPING, env=Toy), 7, rollout=1)
    assert [chunk.steps for chunk in collected] == [3] * 7
    assert [chunk.payload.frames[0, 0, 0] for chunk in collected] == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("wrapped", [False, True])
def test_each_of_envpools_environments_has_its_own_seed(wrapped):
    env = partial(pool, wrapped=wrapped)
    whole, half = (chunks(env, 1, ids, envs=4, rollout=60)[1][0] for ids in (range(4), range(2, 4)))
    assert len(np.unique(whole.payload.frames[0], axis=0)) == 4
    np.testing.assert_array_equal(half.payload.frames[0], whole.payload.frames[0, 2:])
    steps = whole.payload
    assert steps.terminated.any() and (steps.rewards[steps.used] == 1).all()
    assert np.abs(steps.frames[:-1][steps.used][:, 2]).max() < 0.21  # The pole has not fallen.


@pytest.mark.parametrize(
    ("env", "send"),
    [(partial(gymnasium.make_vec, "CartPole-v1"), "gradients"), (pool, "rollouts")],
    ids=["gymnasium", "envpool"],
)
def test_it_learns_on_workers(out, env, send):
    run = gmac_dist.train(env, workers=2, send=send, target_score=100, steps=60_000, out=out)
    assert run.summary["stopped_by"] == "target_score"
    assert (run.episodes["score"] == run.episodes["length"]).all()
    assert gmac_dist.evaluate(out, env=env, episodes=5)["mean"] > 50


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: batched(2), {}, "must take the argument num_envs"),
        (lambda num_envs: Toy(), {}, "must return a gymnasium.vector.VectorEnv"),
        (lambda num_envs: batched(2), {}, "built 2 environments"),
        (SKIPPING, {"lstm": 8}, "spends a step on each reset"),
    ],
)
def test_refusals(out, env, settings, message):
    with pytest.raises(gmac_dist.RefusedError, match=message):
        gmac_dist.train(env, workers=0, out=out, **settings)
    assert not out.exists()


def test_it_can_be_named_on_the_command_line_and_inspected(out):
    env = ["--env-kwargs", "id='CartPole-v1'", "--workers", "0", "--steps", "1", "--out", str(out)]
    assert main(["train", "gymnasium:make_vec", *env]) == 0
    assert main(["inspect", str(out), "--trust", "--states", "0"]) == 0
    assert main(["inspect", str(out), "--trust"]) == 2
