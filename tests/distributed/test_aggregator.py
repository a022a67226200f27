"""More workers than the learner talks to directly."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gmac_dist
from tests.support import actors, assert_consistent, logged_steps, running, saved, wait_until


def test_merged_gradients_are_a_fifth_of_the_bytes_and_the_same_experiment(tmp_path):
    settings = {"send": "gradients", "epochs": 2, "envs": 10, "rollout": 16, "steps": 480}
    settings |= {"minibatch": 80, "optimizer": "rmsprop"}  # Adam would magnify the rounding.
    many, none = (
        gmac_dist.train("CartPole-v1", workers=n, out=tmp_path / str(n), **settings) for n in (5, 0)
    )
    ours, theirs = (saved(run.path).section("model") for run in (many, none))
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], atol=1e-5, err_msg=name)
    assert many.episodes["score"].tolist() == none.episodes["score"].tolist()
    one_gradient = sum(array.nbytes for array in ours.values())
    assert many.summary["bytes_per_step"]["payload"] * 160 == pytest.approx(
        4 * one_gradient, rel=0.1
    )


def test_a_run_survives_the_faults_of_workers_and_of_their_aggregator(out):
    log, options = Path(f"{out}.log"), ("--workers", 5, "--worker-timeout", 5, "--steps", "1B")

    def survive(fault, notice, times=1):
        fault()
        wait_until(lambda: log.read_text().count(notice) == times)
        seen = logged_steps(out)
        wait_until(lambda: logged_steps(out) > seen + 2000)

    with running(
        "train", "CartPole-v1", "--algo", "a2c", *options, "--out", out, log=log
    ) as driver:
        wait_until(lambda: logged_steps(out))
        survive(actors("Aggregator")[0].kill, "aggregator at localhost was lost")
        survive(actors("Worker")[0].kill, "died")
        survive(actors("Worker")[0].suspend, "hung")
        survive(actors("Aggregator")[0].suspend, "aggregator at localhost was lost", times=2)
        driver.terminate()
        assert driver.wait(60) == 143
    assert gmac_dist.Run.open(out).summary["workers_lost"] == 2  # And none of the innocent.
    assert pd.read_csv(out / "staleness.csv")["batch"].iloc[-1] == 512
    assert_consistent(out)
