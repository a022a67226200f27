"""Evaluation during training."""

import numpy as np
import pandas as pd
import pytest

import gmac_dist
from gmac_dist.run.checkpoints import read_best
from tests.support import assert_consistent, saved

SMALL = {"envs": 8, "rollout": 64, "epochs": 2, "quiet": True}


def evaluations(run):
    return pd.read_csv(run.path / "evaluations.csv")


def test_it_changes_nothing_in_training_and_is_the_same_beside_workers(tmp_path):
    def train(name, **more):
        return gmac_dist.train("CartPole-v1", steps=2500, out=tmp_path / name, **SMALL, **more)

    plain, evaluated = train("plain", workers=0), train("evaluated", workers=0, eval_every=1000)
    remote = train("remote", workers=1, eval_every=1000)
    for name, array in saved(plain.path).arrays.items():
        np.testing.assert_array_equal(saved(evaluated.path).arrays[name], array)
    assert not (plain.path / "evaluations.csv").exists()
    table = evaluations(evaluated)
    assert table["steps"].tolist() == [1024, 2048, 2560]
    assert evaluations(remote)["mean"].tolist() == table["mean"].tolist()
    assert evaluated.summary["eval_score"] == table["mean"].iloc[-1]
    best = table.loc[table["mean"].idxmax()]
    assert read_best(evaluated.path / "checkpoints").snapshot.state["steps"] == best["steps"]
    assert evaluated.summary["best_score"] == best["mean"]


def test_the_target_is_met_by_an_evaluation_and_a_resumed_run_goes_on(out):
    run = gmac_dist.train(
        "CartPole-v1", workers=0, eval_every=1024, target_score=60, out=out, **SMALL
    )
    *before, last = evaluations(run)["mean"]
    assert run.summary["stopped_by"] == "target_score"
    assert max(before) < 60 <= last
    with pytest.raises(gmac_dist.RefusedError, match="already scored 50"):
        gmac_dist.resume(out, workers=0, target_score=50)
    steps = run.summary["steps"] + 2048
    gmac_dist.resume(out, workers=0, steps=steps, quiet=True)
    assert evaluations(run)["steps"].tolist() == list(range(1024, steps + 1, 1024))
    assert_consistent(out)


def test_a_run_with_many_environments_has_a_score_before_any_episode_ends(out, capsys):
    run = gmac_dist.train("MountainCar-v0", envs=128, steps=4096, workers=0, out=out)
    assert run.summary["episodes"] == 0
    assert "with an evaluation score of -200.0" in capsys.readouterr().out
    assert "-200.0</b>latest evaluation" in (out / "report.html").read_text()
