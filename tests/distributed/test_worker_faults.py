"""Faults in the user's environment, on the embedded Ray."""

import re
from functools import partial

import pandas as pd
import pytest

import gmac_dist
from gmac_dist import TrainingError
from tests.support import ROOT, alive, assert_consistent, logged_steps, running, saved, wait_until
from tests.toys import Faulty, Poisoned


@pytest.mark.parametrize(
    ("fault", "method", "notice"),
    [
        ("exit", {"schedule": "pipelined"}, "died"),
        ("hang", {"send": "gradients", "epochs": 2}, "hung, silent for"),
        ("raise", {"algo": "a3c", "seconds": 14, "steps": "1B"}, "the gearbox fell off"),
    ],
)
def test_one_fault_costs_one_worker(tmp_path, out, caplog, fault, method, notice):
    env = partial(Faulty, fault, tmp_path / "fuse")
    run = gmac_dist.train(
        env, workers=2, worker_timeout=2, out=out, **{"envs": 32, "steps": 16_000} | method
    )
    assert run.summary["workers_lost"] == 1
    assert re.search(f"Worker . at localhost .*{notice}", caplog.text)
    assert pd.read_csv(out / "metrics.csv")["restarted_slots"].sum() == 32 + 16
    assert_consistent(out)


def test_constant_crashes_end_the_run_with_their_traceback(out):
    with pytest.raises(
        TrainingError, match=r"(?s)4 times in a row.*toys\.py.*the gearbox fell off"
    ):
        gmac_dist.train(partial(Faulty, "raise"), workers=1, out=out)


def test_a_non_finite_value_is_not_retried(out, caplog):
    with pytest.raises(TrainingError, match=r"^<partial> .* non-finite reward"):
        gmac_dist.train(partial(Poisoned, "reward", float("nan")), workers=1, out=out)
    assert "Replacing" not in caplog.text


def test_resume_after_every_process_died_at_once(out):
    arguments = ("tests.toys:Toy-v0", "--steps", "1B", "--workers", 1, "--checkpoint-seconds", 1)
    with running("train", *arguments, "--out", out, log=f"{out}.log", cwd=ROOT) as driver:
        wait_until(lambda: logged_steps(out) and logged_steps(out) > saved(out).state["steps"] > 0)
        family = [driver, *driver.children(recursive=True)]
    wait_until(lambda: not any(map(alive, family)))
    steps = saved(out).state["steps"]
    assert (
        gmac_dist.resume(out, trust=True, workers=0, steps=steps + 1).summary["steps"]
        == steps + 2048
    )
    assert_consistent(out)
