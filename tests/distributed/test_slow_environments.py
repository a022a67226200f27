"""Slow is not hung, and however a run ends its environments are closed."""

import os
import signal
import time
from functools import partial

import pytest

import gmac_dist
from gmac_dist import TrainingError
from tests.awkward import Closes, SlowReset
from tests.support import ROOT, running, wait_until
from tests.toys import Toy


@pytest.mark.parametrize("env", [partial(Toy, delay=0.3), partial(SlowReset, delay=0.2, length=1)])
def test_a_chunk_may_take_many_times_the_timeout(out, env):
    settings = {"envs": 4, "rollout": 6, "steps": 1, "worker_timeout": 2}
    summary = gmac_dist.train(env, workers=1, out=out, **settings).summary
    assert (summary["steps"], summary["workers_lost"]) == (24, 0)


def test_an_environment_that_hangs_at_once_is_found_too(tmp_path, out, caplog):
    class Stuck(Toy):
        def step(self, action):
            if len(list(tmp_path.glob("hang-*"))) < 2:  # In the driver's trial, and in a worker.
                (tmp_path / f"hang-{os.getpid()}").touch()
                time.sleep(3600)
            return super().step(action)

    run = gmac_dist.train(Stuck, workers=1, worker_timeout=1, steps=1, out=out)
    assert run.summary["workers_lost"] == 1
    assert "hung" in caplog.text


@pytest.mark.parametrize("fails_after", [None, 200])
def test_every_environment_is_closed(tmp_path, out, fails_after):
    (notes := tmp_path / "notes").mkdir()
    train = partial(gmac_dist.train, partial(Closes, notes, fails_after), algo="a3c", out=out)
    if fails_after:
        with pytest.raises(TrainingError, match="non-finite reward"):
            train(workers=2)
    else:
        train(workers=2, steps=2000)
    assert not list(notes.iterdir())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_signal_need_not_wait_for_a_slow_chunk(tmp_path, out, workers):
    (notes := tmp_path / "notes").mkdir()
    env = "tests.awkward:Closes", "--env-kwargs", f"notes='{notes}', delay=0.2"
    with running(
        "train", *env, "--workers", workers, "--out", out, log=f"{out}.log", cwd=ROOT
    ) as run:
        wait_until(lambda: len(list(notes.iterdir())) == 32)
        time.sleep(1)
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 143  # The chunk would take 400 s.
    assert not list(notes.iterdir())
