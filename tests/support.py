"""Ways to run the product that the tests share."""

import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event

from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.config import Request
from gmac_dist.engine.learner import Learner
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.worker import LocalPool, Worker
from gmac_dist.run.checkpoints import read_checkpoint

ROOT = Path(__file__).parent.parent
GMAC = str(Path(sys.executable).with_name("gmac"))

namespaces = pytest.mark.skipif(
    subprocess.run("unshare -nm ip link", shell=True, capture_output=True).returncode != 0,
    reason="needs the right to make namespaces",
)


def make_task(env, **settings):
    return task_for(Request.parse({"env": env} | settings))


def make_job(env, **settings):
    request = Request.parse({"env": env, "precision": "float32"} | settings)
    return job_for(request, task_for(request), "cpu")


def first_weights(job):
    return Weights(0, job.update_rule("cpu").weights())


def make_worker(job, env_ids=None, device="cpu", threads=1):
    worker = Worker(job, device, threads)
    worker.assign(env_ids or range(job.settings.envs), 0)
    return worker


def make_learner(job, workers=1, device="cpu"):
    def open_pool(generation):
        return LocalPool(job, device, 1, generation, workers)

    return Learner(job, device, job.first_snapshot(), open_pool)


def gmac(*arguments, **options):
    """Run the installed command to its end."""
    command = [GMAC, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


@contextmanager
def running(*arguments, log, **options):
    """The installed command in the background, in a process group of its own."""
    with Path(log).open("w") as output:
        command = [GMAC, *map(str, arguments)]
        process = psutil.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        process.wait()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def actors(kind):
    """By title: only an actor that has started carries its class's name."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if " ".join(process.cmdline()).startswith(f"ray::{kind}"):
                found.append(process)
    return found


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def logged_steps(run):
    """The step count in the last whole row of metrics.csv, while a run is going on."""
    file = run / "metrics.csv"
    rows = file.read_text().split("\n")[1:-1] if file.exists() else []
    return int(rows[-1].split(",")[0]) if rows else 0


def saved(run):
    return read_checkpoint(run / "checkpoints").snapshot


def assert_consistent(run):
    """The logs and the checkpoint tell one story, and no step is in it twice."""
    metrics, episodes = pd.read_csv(run / "metrics.csv"), pd.read_csv(run / "episodes.csv")
    state = saved(run).state
    assert (metrics["steps"].diff().dropna() > 0).all()
    assert metrics["seconds"].is_monotonic_increasing
    assert episodes["steps"].is_monotonic_increasing
    assert not episodes.duplicated(["steps", "slot"]).any()
    assert metrics["steps"].iloc[-1] == state["steps"] >= episodes["length"].sum()
    assert metrics["updates"].iloc[-1] == state["updates"]
    assert metrics["episodes"].iloc[-1] == state["episodes"] == len(episodes)


def read_events(content):
    events = []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    return events
