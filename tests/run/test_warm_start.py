"""`--init-from`, and the policy that a callback gets."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import gmac_dist
from gmac_dist.run.checkpoints import read_checkpoint
from tests.support import make_job, saved
from tests.toys import Strict

LIKE_CARTPOLE = Box(-1, 1, (4,))


def carried_over(source, env="CartPole-v1", **settings):
    """The parts of a new run's first checkpoint that are the source's."""
    before = saved(source).arrays
    after = make_job(env, init_from=source, **settings).first_snapshot().arrays
    parts = {
        name.partition(".")[0].rpartition("/count")[0] or name.partition(".")[0] for name in after
    }
    return {
        part
        for part in parts
        if part.startswith(("model", "statistics/obs", "statistics/ret", "optimizer/steps"))
        and all(np.array_equal(a, before.get(n)) for n, a in after.items() if n.startswith(part))
        and not part.endswith(("mean", "variance"))
    }


def test_what_fits_is_kept_and_the_rest_is_named(stored_run, caplog):
    always = {"model/torso", "model/scaling", "statistics/observations", "statistics/returns"}
    assert carried_over(stored_run, lr=0.1) == always | {"model/actor", "model/critic"}
    assert "afresh" not in caplog.text
    # It has as many outputs as two choices have.
    continuous = partial(Strict, LIKE_CARTPOLE, Box(-1, 1, (2,)))
    assert carried_over(stored_run, continuous, torsos="shared") == always | {"model/critic"}
    assert "starts afresh: the action head." in caplog.text
    assert carried_over(stored_run, critic="scalar") == always | {"model/actor"}
    assert carried_over(stored_run, lstm=128) == always
    unscaled = {"model/torso", "model/actor", "statistics/observations"}
    assert carried_over(stored_run, normalize_rewards=False) == unscaled


@pytest.mark.parametrize("send", ["rollouts", "gradients"])
def test_workers_begin_with_the_learnt_policy_and_the_sources_network(tmp_path, send):
    own = {"network": "gmac", "critic": "scalar", "target_score": 100, "workers": 0}
    source = gmac_dist.train("CartPole-v1", out=tmp_path / "source", **own).path
    settings = {"steps": 1, "rollout": 256, "envs": 8, "workers": 2, "send": send}
    run = gmac_dist.train("CartPole-v1", init_from=source, out=tmp_path / "new", **settings)
    assert run.summary["score"] > 60  # A new policy scores 22.
    assert (run.summary["steps"], run.summary["updates"]) == (2048, 1)
    source.rename(tmp_path / "gone")
    assert gmac_dist.resume(run.path, workers=0, steps=2049).summary["updates"] == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (partial(Strict, Box(-1, 1, (5,)), Discrete(2)), {}, "reads a vector of 4"),
        ("CartPole-v1", {"network": "gmac"}, "has network = mlp"),
        ("CartPole-v1", {"init_from": "nowhere"}, "There is no run folder"),
    ],
)
def test_refusals(stored_run, tmp_path, env, settings, message):
    with pytest.raises(gmac_dist.RefusedError, match=message):
        gmac_dist.train(
            env, workers=0, out=tmp_path / "new", **{"init_from": stored_run} | settings
        )
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("method", [{"workers": 0}, {"workers": 2, "algo": "a3c"}], ids=str)
def test_a_callback_gets_the_current_policy(out, method):
    got = []

    def callback(row):
        assert pickle.loads(pickle.dumps(row)) == row
        got.append((row, row.policy()))
        return len(got) == 2

    gmac_dist.train("CartPole-v1", callback=callback, out=out, **method)
    (_, first), (row, last) = got
    assert row["steps"] == read_checkpoint(out / "checkpoints").snapshot.state["steps"]
    seen = np.float32([0, 0, 0.05, 0])
    assert torch.equal(last.logits(seen), gmac_dist.load(out).logits(seen))
    assert not torch.equal(first.logits(seen), last.logits(seen))
    with pytest.raises(gmac_dist.RefusedError, match="only while the callback runs"):
        row.policy()
