"""Three real Ray nodes, one CPU each, which share no folder with the driver."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from cluster.local import LocalCluster
from tests.support import (
    GMAC,
    actors,
    alive,
    assert_consistent,
    gmac,
    logged_steps,
    running,
    saved,
    wait_until,
)

# Ray's default takes 15 s to notice a dead node.
QUICK_TO_NOTICE = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}

ENV_MODULE = """
import os, time, gymnasium

class Laggard(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(float(os.environ.get("NODE_LAG", 0.0002)))
        return super().step(action)

gymnasium.register("Laggard-v0", lambda: Laggard(gymnasium.make("CartPole-v1")))
"""
SCRIPT = """
import sys, gymnasium, gmac_dist
from far_away import Laggard

gymnasium.register("Local-v0", lambda: Laggard(gymnasium.make("CartPole-v1")))
gmac_dist.train("Local-v0", address=sys.argv[1], steps=3000, out="run")
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
        patch.setenv("RAY_TMPDIR", str(tmp_path_factory.getbasetemp()))
        with LocalCluster(_system_config=QUICK_TO_NOTICE) as cluster:
            cluster.nodes = [cluster.add_node(), cluster.add_node()]
            yield cluster


def last_row(run):
    return pd.read_csv(run / "metrics.csv").iloc[-1]


def wait_for_progress(run, workers):
    seen = logged_steps(run)
    wait_until(lambda: logged_steps(run) > seen and last_row(run)["workers"] == workers)


@pytest.mark.parametrize("algo", ["a3c", "ppo"])
def test_a_run_survives_every_kind_of_fault(cluster, out, algo):
    log = Path(f"{out}.log")
    options = ("--address", cluster.address, "--checkpoint-seconds", 1, "--worker-timeout", 3)
    options += ("--envs", 32)

    def survive(fault, notice, workers, restarted):
        def restarts():
            return pd.read_csv(out / "metrics.csv")["restarted_slots"].sum()

        before = restarts()
        fault()
        wait_until(lambda: re.search(notice, log.read_text()))
        wait_until(lambda: restarts() >= before + restarted)
        wait_for_progress(out, workers)

    with running(
        "train", "CartPole-v1", "--algo", algo, "--steps", "1B", "--out", out, *options, log=log
    ) as driver:
        wait_for_progress(out, workers=2)
        survive(actors("Worker")[0].kill, "died", workers=2, restarted=1)
        frozen = actors("Worker")[0]
        survive(frozen.suspend, "hung", workers=2, restarted=1)
        wait_until(lambda: not alive(frozen), seconds=15)
        survive(
            lambda: cluster.kill_node(cluster.nodes.pop()),
            "environments move",
            workers=1,
            restarted=32,
        )
        survive(lambda: cluster.nodes.append(cluster.add_node()), "joins", workers=2, restarted=32)
        wait_until(lambda: saved(out).state["workers_lost"] >= 3)
        survive(actors("Learner")[0].kill, "learner was lost", workers=2, restarted=0)
        wait_for_progress(out, workers=2)

        doomed = actors("Worker") + actors("Learner")
        assert len(doomed) == 3
        driver.kill()
        wait_until(lambda: not any(map(alive, doomed)), seconds=15)

    assert "raylet" not in log.read_text()
    target = saved(out).state["steps"] + 5000
    resumed = gmac("resume", out, "--steps", target, "--address", "auto")
    assert resumed.returncode == 0, resumed.stderr
    summary = json.loads((out / "summary.json").read_text())
    assert target <= summary["steps"] < target + 2048
    assert (summary["workers_lost"], summary["learner_restarts"]) == (3, 1)
    assert len({worker["node"] for worker in summary["worker_placement"]}) == 2
    assert_consistent(out)


def test_ray_client_with_an_environment_that_only_the_launching_script_knows(cluster, tmp_path):
    (tmp_path / "far_away.py").write_text(ENV_MODULE)
    (tmp_path / "launch.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "launch.py", cluster.client_address], cwd=tmp_path, check=True)
    assert logged_steps(tmp_path / "run") == 4096
    assert_consistent(tmp_path / "run")


def test_nodes_get_code_and_what_is_named_once_and_only_for_the_run(cluster, tmp_path):
    (package := tmp_path / "world").mkdir()
    (package / "__init__.py").write_text(ENV_MODULE)
    for name in ("credentials.json", "level.txt"):
        (package / name).touch()
    options = "--address", cluster.address, "--include", "world/level.txt", "--steps", "1B"

    def num_envs():
        files = Path(os.environ["RAY_TMPDIR"]).glob("ray/session_2*/gmac-files-*/files/world/*.*")
        return sorted(file.name for file in files)

    with running(
        "train", "world:Laggard-v0", *options, "--out", "run", log=tmp_path / "log", cwd=tmp_path
    ) as driver:
        wait_for_progress(tmp_path / "run", workers=2)
        assert num_envs() == ["__init__.py", "level.txt"]  # These nodes share a session folder.
        driver.terminate()
        driver.wait(60)
    assert "world/__init__.py, world/level.txt" in (tmp_path / "log").read_text()
    assert not num_envs()


def test_a_ray_job_on_atari_sends_its_frames_packed(cluster, out):
    submit = [Path(GMAC).with_name("ray"), "job", "submit", "--address", cluster.jobs_address, "--"]
    train = [GMAC, "train", "Pong", "--envs", "4", "--steps", "512", "--out", out]
    subprocess.run([*submit, *train], check=True, timeout=200)
    summary = json.loads((out / "summary.json").read_text())
    assert len({worker["node"] for worker in summary["worker_placement"]}) == 2
    assert 0 < summary["bytes_per_step"]["payload"] < 84 * 84 / 4
    assert_consistent(out)


def test_a_slow_node_gets_fewer_envs_and_a_mismatched_one_is_named(cluster, out, tmp_path):
    (tmp_path / "far_away.py").write_text(ENV_MODULE)
    (tmp_path / "other/ale_py-0.1.dist-info").mkdir(parents=True)
    (tmp_path / "other/ale_py-0.1.dist-info/METADATA").write_text("Name: ale-py\nVersion: 0.1\n")

    def add_node(**environment):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            return cluster.add_node()

    log, slow = tmp_path / "log", add_node(NODE_LAG="0.002")
    arguments = ("far_away:Laggard-v0", "--algo", "a2c", "--address", cluster.address, "--out", out)
    with running("train", *arguments, "--envs", 32, log=log, cwd=tmp_path) as driver:
        wait_until(lambda: "rebalanced by speed" in log.read_text())
        odd = add_node(PYTHONPATH=str(tmp_path / "other"))
        wait_until(lambda: "left unused: ale-py is 0.1 there" in log.read_text())
        driver.send_signal(signal.SIGINT)
        assert driver.wait(30) == 130
    workers = json.loads((out / "summary.json").read_text())["worker_placement"]
    env_ids = {worker["node"]: worker["slots"] for worker in workers}
    assert env_ids.pop(slow.node_id) * 2 < min(env_ids.values())

    doctor = gmac("doctor", "--address", cluster.address)
    refused = gmac("train", "Pong", "--address", cluster.address, cwd=tmp_path)
    for node in (slow, odd):
        cluster.kill_node(node)
    assert (doctor.returncode, refused.returncode) == (1, 2)
    assert "ale-py is 0.1 there" in doctor.stdout
    assert "ale-py is 0.1 there" in refused.stderr


def test_asking_a_fixed_cluster_for_too_much_is_refused(cluster, out):
    result = gmac("train", "Pong", "--workers", 8, "--address", cluster.address, "--out", out)
    assert result.returncode == 2
    assert re.search("needs 9 CPUs.* has [0-3] CPUs", result.stderr)
    assert not out.exists()


def test_the_wrong_token_is_refused(cluster, out):
    environment = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    result = gmac("train", "Pong", "--address", cluster.address, "--out", out, env=environment)
    assert result.returncode == 2
    assert "token" in result.stderr
