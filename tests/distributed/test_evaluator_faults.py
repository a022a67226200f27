"""Faults in the process that evaluates a run while it trains."""

from functools import partial

import pandas as pd
import psutil
import pytest

import gmac_dist
from gmac_dist.distributed import evaluator_actor
from tests.toys import Toy, suffer

SMALL = {"envs": 2, "rollout": 8, "eval_every": 16, "workers": 1, "quiet": True}


class FailsInEvaluations(Toy):
    """Meets one of the faults in the folder `faults` in each evaluation, while any is left."""

    def __init__(self, faults):
        super().__init__()
        self.faults = faults

    def step(self, action):
        if psutil.Process().cmdline()[0].startswith("ray::Evaluator"):
            for fault in sorted(self.faults.iterdir()):
                fault.unlink()
                suffer(fault.suffix[1:])
        return super().step(action)


def env_with(folder, *faults):
    (folder := folder / "faults").mkdir()
    for number, fault in enumerate(faults):
        (folder / f"{number}.{fault}").touch()
    return partial(FailsInEvaluations, folder)


def test_a_fault_costs_one_evaluation_and_no_training(tmp_path, out, caplog, monkeypatch):
    monkeypatch.setattr(evaluator_actor, "SECONDS_TO_START", 10)
    env = env_with(tmp_path, "exit", "raise", "hang")
    run = gmac_dist.train(env, steps=64, worker_timeout=5, out=out, **SMALL)
    assert "step 16 is left out: its process died" in caplog.text
    assert "step 32 is left out: RuntimeError('the gearbox fell off')" in caplog.text
    assert "step 48 is left out: it hung" in caplog.text
    assert pd.read_csv(out / "evaluations.csv")[["steps", "mean"]].values.tolist() == [[64, 3]]
    assert (run.summary["steps"], run.summary["workers_lost"]) == (64, 0)


def test_four_in_a_row_end_the_run_with_its_work_saved(tmp_path, out):
    with pytest.raises(gmac_dist.TrainingError, match=r"4 evaluations in a row failed.*gearbox"):
        gmac_dist.train(env_with(tmp_path, *["raise"] * 4), steps=1000, out=out, **SMALL)
    assert gmac_dist.Run.open(out).summary["steps"] >= 64
