"""Whatever ends a run, and whenever, its work is kept and its files tell one story."""

import random
import shlex
import shutil
import signal
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import gmac_dist
import gmac_dist.run.command as signals
from gmac_dist import RefusedError, TrainingError
from gmac_dist.algorithms import evaluation
from gmac_dist.algorithms.update import ActorCriticRule
from gmac_dist.analysis.experiments.results import load_any
from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.cli import main
from gmac_dist.config import Request
from gmac_dist.run.folder import RunFolder
from tests import toys
from tests.awkward import Glitch
from tests.support import assert_consistent, saved

SMALL = {"workers": 0, "envs": 4, "rollout": 16, "epochs": 1, "checkpoint_seconds": 0.01}
WATCHED = tuple(f"gmac_dist/{part}/" for part in ("run", "analysis", "engine"))
UNWATCHED = ("command.py", "streams.py", "metering.py", "optimizer.py")


@contextmanager
def stopped_at(moment, how):
    """At the `moment`th line that runs in the driver or the learner. Yields the lines so far."""
    lines = [0]

    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not any(part in file for part in WATCHED) or file.endswith(UNWATCHED):
            return None
        lines[0] += event == "line"
        if event == "line" and lines[0] == moment:
            how()
        return trace

    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(None)


def finished_study_run(folder):
    values = Request.parse(SMALL | {"env": "CartPole-v1", "steps": 256, "seed": 0}).as_values()
    Trial("trial", str(folder), values, episodes=2).carry_out()


def train(folder):
    gmac_dist.train("CartPole-v1", steps=256, out=folder, resume=True, quiet=True, **SMALL)


def resume(folder):
    gmac_dist.resume(folder, steps=512, workers=0, quiet=True)


@pytest.fixture
def plain_report(monkeypatch):
    """Drawing it would take most of the time."""
    monkeypatch.setattr("gmac_dist.run.report.render_report", lambda *_: "report")


@pytest.mark.parametrize("command", [train, resume, finished_study_run])
@pytest.mark.parametrize("how", ["one signal", "two signals", "a kill"])
def test_a_stop_at_any_moment_is_made_good_by_the_same_command(
    tmp_path, monkeypatch, plain_report, command, how
):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)

    def attempt(folder, moment):
        def stop():
            if how == "a kill":  # All that a kill leaves is the files as they are now.
                if folder.exists():
                    shutil.copytree(folder, f"{folder}-killed")
            elif callable(handler := signal.getsignal(signal.SIGTERM)):
                for _ in range(1 + (how == "two signals")):
                    handler(signal.SIGTERM, None)

        if command is resume:
            train(folder)
        with suppress(SystemExit), stopped_at(moment, stop) as lines:
            command(folder)
        return Path(f"{folder}-killed") if how == "a kill" else folder, lines[0]

    _, total = attempt(tmp_path / "whole", 0)
    draw = random.Random(f"{command.__name__} {how}")
    # The end has the most steps that must come in the right order.
    for moment in {*draw.sample(range(1, total), 10), *draw.sample(range(total - 400, total), 10)}:
        folder, _ = attempt(tmp_path / str(moment), moment)
        if summary := RunFolder(folder).read_summary():
            assert summary["steps"] == saved(folder).state["steps"]
        with suppress(RefusedError) if command is resume else nullcontext():
            command(folder)  # It refuses a limit that has been reached, and so does nothing.
        if command is resume:
            gmac_dist.resume(folder, workers=0)
        assert_consistent(folder)
        (result,) = load_any([folder], episodes=2)
        assert (result.status, result.summary["steps"]) == (
            "finished",
            512 if command is resume else 256,
        )
        assert (folder / "report.html").exists()


def test_an_environments_nan_keeps_the_last_weights_and_the_best(tmp_path, out):
    env = partial(Glitch, "observation", np.nan, 1200, tmp_path / "fuse")
    with pytest.raises(TrainingError, match="non-finite observation"):
        gmac_dist.train(env, workers=0, out=out)
    assert_consistent(out)
    assert gmac_dist.Run.open(out).summary["steps"] == saved(out).state["steps"] == 18 * 2048
    for which in ("latest", "best"):
        assert gmac_dist.evaluate(out, env=env, checkpoint=which)["mean"] > 100


def test_divergence_keeps_the_last_good_weights(out, monkeypatch):
    update = ActorCriticRule.update

    def diverging(rule, batch, version, lr, steps):
        time.sleep(0.2)
        return update(rule, batch, version, lr if version < 12 else 1e38, steps)

    monkeypatch.setattr(ActorCriticRule, "update", diverging)
    with pytest.raises(TrainingError, match="diverged"):
        gmac_dist.train("CartPole-v1", workers=0, out=out)
    assert_consistent(out)
    assert 0 < saved(out).state["updates"] == gmac_dist.Run.open(out).summary["updates"] <= 12
    assert all(abs(array).max() < 1e6 for array in saved(out).section("model").values())


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, RuntimeError])
def test_whatever_a_callback_raises_the_run_is_saved(out, error):
    def callback(row):
        raise error(row["steps"])

    with pytest.raises(error) as raised:
        gmac_dist.train("CartPole-v1", workers=0, callback=callback, out=out)
    assert saved(out).state["steps"] == raised.value.args[0]


def test_a_finished_run_that_is_resumed_and_killed_is_unfinished(stored_run, tmp_path):
    load_any([stored_run], episodes=2)

    def kill(row):
        shutil.copytree(stored_run, tmp_path / "killed")
        return True

    gmac_dist.resume(stored_run, workers=0, steps="1M", callback=kill)
    assert load_any([tmp_path / "killed"], episodes=2)[0].status == "unfinished"


def test_machine_settings_are_kept_and_the_printed_command_works(out, capsys):
    kept = {"precision": "float32", "worker_timeout": 77, "checkpoint_seconds": 5}
    sizes = {"envs": 2, "rollout": 2, "steps": 4, "workers": 0, "eager": True}
    gmac_dist.train("tests.toys:Sides", out=out, **kept, **sizes)
    _, *arguments = shlex.split(capsys.readouterr().out.rpartition("Resume: ")[2])
    assert main(arguments) == 0
    summary = gmac_dist.Run.open(out).summary
    assert (summary["steps"], summary["workers"]) == (8, 0)
    assert summary["hardware"]["precision"] == "float32"
    assert RunFolder(out).read_checkpoint().history["resources"] == kept
    gmac_dist.resume(out, trust=True, workers=0, steps=12, worker_timeout=9)
    assert RunFolder(out).read_checkpoint().history["resources"] == kept | {"worker_timeout": 9}


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("CartPole-v1", "CartPole-v0"),
        ("CartPole-v1", lambda: gymnasium.make("CartPole-v1")),
        (toys.Toy, toys.Noisy),
        (partial(toys.Toy, length=3), partial(toys.Toy, length=4)),
        (lambda: toys.Toy(), lambda: toys.Noisy()),
    ],
)
def test_a_run_cannot_go_on_in_another_environment(out, plain_report, first, then):
    gmac_dist.train(first, steps=1, out=out, **SMALL)
    with pytest.raises(RefusedError, match=r"cannot (become|go on in)"):
        gmac_dist.resume(out, env=then, steps=999, workers=0)
    assert gmac_dist.resume(out, env=first, steps=65, workers=0).summary["steps"] == 128


def test_an_evaluation_names_its_step_and_cuts_endless_episodes(out, caplog, monkeypatch):
    monkeypatch.setattr(evaluation, "_PROGRESS_SECONDS", 0)
    env = partial(toys.Toy, length=10**9)
    gmac_dist.train(env, steps=1, out=out, **SMALL)
    result = gmac_dist.evaluate(out, env=env, episodes=40, max_episode_steps=50)
    assert (result["steps"], result["cut"], result["scores"]) == (64, 40, [50] * 40)
    assert "32 of 40 episodes have ended" in caplog.text
    assert gmac_dist.evaluate(out, env=env, episodes=1)["scores"] == [27_000]
