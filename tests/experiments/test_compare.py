import json
import os
import random
import re
import shutil
import signal
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from gmac_dist.analysis.experiments import packing
from gmac_dist.analysis.experiments.arms import parse_arms, resolve_arm
from gmac_dist.analysis.experiments.shares import planner_for
from gmac_dist.cli import main
from gmac_dist.run.folder import RunFolder
from tests.support import ROOT, alive, assert_consistent, gmac, make_task, running, wait_until


def test_a_killed_study_finishes_without_repeating_a_run_and_goes_on_past_a_failure(out):
    study = ["compare", "CartPole-v1", "--vary", "lr=1e-3,1e38", "--seeds", 3, "--workers", 0]
    study += ["--steps", "20k", "--episodes", 3, "--out", out]
    with running(*study, log=f"{out}.log") as first:
        done = wait_until(lambda: list(out.rglob("evaluation.json")))[0].with_name("summary.json")
        children = first.children()
        first.kill()
        wait_until(lambda: not any(map(alive, children)), seconds=20)
    written = done.stat().st_mtime_ns
    assert len(list(out.rglob("evaluation.json"))) < 3

    second = gmac(*study)
    assert second.returncode == 1, "some runs failed"
    assert done.stat().st_mtime_ns == written
    table = pd.read_csv(out / "results.csv")
    assert table["status"].tolist() == ["finished", "failed"] * 3
    assert table["error"].dropna().str.contains("diverged").all()
    assert (
        table[table["status"] == "finished"][["steps", "eval_episodes"]].to_numpy().tolist()
        == [[20480, 3]] * 3
    )
    changed = gmac(*study, "--gamma", 0.5)
    assert changed.returncode == 2
    assert "its gamma is 0.99, not 0.5" in changed.stderr
    assert main([*map(str, study), "--precision", "float32"]) == 2
    assert main([str(word) for word in study if word not in ("--steps", "20k")]) == 2


def test_a_study_that_is_stopped_again_and_again_is_completed(out):
    study = ["compare", "CartPole-v1", "--seeds", 2, "--workers", 0, "--steps", "8k"]
    study += ["--episodes", 3, "--out", out]
    draw = random.Random(0)
    for number in (signal.SIGHUP, signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        with running(*study, log=f"{out}.log") as process:
            wait_until(lambda: process.poll() is not None or process.children())
            time.sleep(draw.uniform(1, 3))
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
            process.wait()
    assert gmac(*study).returncode == 0
    assert pd.read_csv(out / "results.csv")["status"].tolist() == ["finished"] * 2
    for run in out.rglob("config.yaml"):
        assert_consistent(run.parent)
        assert RunFolder(run.parent).read_checkpoint().history["resources"] == {"rebalance": False}


def test_sync_waits_for_a_straggler_and_async_does_not(out):
    result = gmac(
        *("compare", "tests.toys:Toy-v0", "--algo", "a2c", "--vary", "schedule=sync,async"),
        *("--workers", 2, "--straggler-delay", 0.2, "--stragglers", 1, "--max-staleness", 1),
        *("--steps", 6144, "--seeds", 1, "--out", out),
        cwd=ROOT,
    )
    assert "This is a controlled experiment" in result.stdout, result.stderr
    waiting, free = (
        json.loads(next(out.rglob(f"schedule={s}/*/summary.json")).read_text())
        for s in ("sync", "async")
    )
    # Counted in delays, not by the clock: sync sits through one in every update.
    delays = [run["time_breakdown"]["workers"].get("delay", 0) / 0.2 for run in (waiting, free)]
    assert delays[0] >= waiting["updates"] - 1 == 11
    assert delays[1] < delays[0] / 2
    for log in out.rglob("staleness.csv"):
        updates = pd.read_csv(log)
        assert set(updates["batch"]) == {512}
        assert updates["max"].max() <= 1


@pytest.mark.parametrize(
    "common", [{"algo": "a3c"}, {}, {"send": "gradients", "epochs": 1}], ids=str
)
def test_nothing_follows_a_varied_schedule(common):
    common = {"env": "CartPole-v1"} | common
    arms, task = parse_arms(common, ["schedule=sync,pipelined,async"]), make_task("CartPole-v1")
    resolved = [resolve_arm(common, arm, arms, task, "cpu") for arm in arms]
    assert [settings.schedule for settings in resolved] == ["sync", "pipelined", "async"]
    assert len({settings.model_dump_json(exclude={"schedule"}) for settings in resolved}) == 1
    assert resolved[2].batch == resolved[2].envs * resolved[2].rollout


@pytest.mark.parametrize("first", [0, 1])
def test_shards_list_every_run_once_and_a_dry_run_writes_nothing(out, capsys, first):
    study = (
        f"compare CartPole-v1 Pendulum-v1 --vary algo=a3c,ppo --vary critic=gmac,scalar --out {out}"
    )
    listed = []
    for shard in range(first, first + 3):
        assert main([*study.split(), "--seeds=4", "--dry-run", "--shard", f"{shard}/3"]) == 0
        listed += capsys.readouterr().out.splitlines()[1:-1]
    assert len(set(listed)) == len(listed) == 2 * 2 * 2 * 4
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary algos=a3c,a2c", "Did you mean algo?"),
        ("--vary algo", "KEY=A,B"),
        ("--vary lr=0.1,1e-1", "lists a value twice"),
        ("--vary seed=1,2", "--seeds"),
        ("--envs 2 --workers 3", "3 workers cannot share 2"),
        ("--vary algo=ppo,a2c --epochs 3", "algo=a2c: a2c has no correction"),
        ("--vary schedule=sync,async --workers 3", "multiple of --workers"),
        ("--seeds 1M", "at most 10,000"),
        ("--shard 4/3", "I from 0 to N"),
    ],
)
def test_bad_studies_are_refused_before_any_run(out, capsys, flags, message):
    assert main(["compare", "CartPole-v1", *flags.split(), "--out", str(out)]) == 2
    assert message in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize(("device", "side_by_side"), [("cpu", 5), ("cuda", 2)])
def test_runs_share_neither_a_core_nor_a_gpu(monkeypatch, device, side_by_side):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(packing, "usable_cores", lambda: 16)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    values = {"env": "CartPole-v1", "workers": 2, "device": device}
    space = packing.MachineSpace(2)
    planner = planner_for(values, make_task("CartPole-v1"))
    runs = []
    while lease := space.lease(planner, runs):
        runs.append(packing.Running(None, lease, None, 0))
    assert (
        len({core for run in runs for core in run.lease.cores}) == 3 * len(runs) == 3 * side_by_side
    )
    assert {run.lease.gpu for run in runs} == ({"4", "7"} if device == "cuda" else {None})


def test_a_study_from_an_earlier_version_keeps_its_defaults_and_refuses_others(out, capsys):
    """The stored plan is for `compare Pong --vary critic=gmac,scalar --seeds 1 --steps 1M`."""
    shutil.copytree(ROOT / "tests/run/stored/study-format-1", out)
    study = f"compare Pong --vary critic=gmac,scalar --seeds 2 --steps 1M --dry-run --out {out}"
    assert main(study.split()) == 0
    for change, message in (("--lstm 8", "lstm is 0, not 8"), ("--lr 1e-3", "lr is 0.0005, not")):
        assert main(f"{study} {change}".split()) == 2
        assert message in capsys.readouterr().err


def test_settings_that_are_varied_together_make_one_axis():
    arms = [
        {"algo": algo, "critic": critic, "gamma": gamma}
        for algo, critic in [("reinforce", "none"), ("ppo", "gmac")]
        for gamma in (0.9, 1)
    ]
    common, pairs = {"env": "CartPole-v1"}, [("reinforce", None), ("PPO", "gmac")]
    assert parse_arms(common, ["algo+critic=reinforce+none,ppo+gmac", "gamma=.9,1"]) == arms
    assert parse_arms(common, {"algo+critic": pairs, "gamma": [0.9, 1]}) == arms
    with pytest.raises(ValueError, match="2 values at once"):
        parse_arms(common, ["algo+critic=ppo"])


def test_values_to_vary_may_hold_commas_or_be_none():
    arms = parse_arms({"env": "Pong"}, ["wrappers=none,a:B(x=1, y=2)"])
    assert arms == parse_arms({"env": "Pong"}, {"wrappers": [None, "a:B(x=1, y=2)"]})
    assert arms == [{"wrappers": []}, {"wrappers": ["a:B(x=1, y=2)"]}]


def test_a_study_is_ranked_by_a_number_from_info(out, capsys):
    study = (
        f"compare tests.lab_envs:Reporting --seeds 1 --steps 256 --envs 4 --workers 0 --out {out}"
    )
    flags = [*study.split(), "--vary", "env_kwargs={distance: 3},{distance: 9}"]
    assert main([*flags, "--rank-by", "distance"]) == 2
    assert not out.exists()
    assert main([*flags, "--rank-by", "distance", "--info-keys", "distance", "--labels=A,B"]) == 0
    assert re.search(r"A +1 +3 +3 .*\n.*B +1 +9 +9 ", capsys.readouterr().out)
    assert "mean is_success" in (out / "report.html").read_text()
    assert main(["report", str(out), "--rank-by", "speed"]) == 2


def test_a_dry_run_of_a_large_study_is_short_and_gives_a_time(out, capsys):
    study = f"compare CartPole-v1 --vary algo=a3c,ppo --seeds 100 --dry-run --out {out}"
    assert main(study.split()) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5 and lines[2] == "Arms (2): algo=a3c; algo=ppo"
    assert re.search(r"200,000,000 steps.* roughly [\d,]+ (minutes|hours|days)", lines[-1])
