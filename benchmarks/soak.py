"""Trains on three worker nodes with 20 ms of delay, through one partition and 50 random kills.

    sudo python benchmarks/soak.py [--kills 50] [flags of gmac train]

For each fault it measures how long the victim's node took to step again, and the longest pause
on the other nodes meanwhile. Fails unless the run finishes and has learnt.
"""

import argparse
import json
import os
import random
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from namespaces import HEAD, Network, isolate

NODES = 3
PARTITION_SECONDS = 20
REST_SECONDS = 3
USUAL_SECONDS = {"worker": 6.5, "learner": 12, "node": 22, "partition": 45}  # Rest included.


class Soak:
    def __init__(self, network: Network, beats: Path, driver: psutil.Popen) -> None:
        self.network, self.beats, self.driver = network, beats, driver

    def heartbeats(self, node: int) -> np.ndarray:
        """Rows of time and process id."""
        file = self.beats / str(node)
        rows = file.read_text().split("\n")[:-1] if file.exists() else []
        return np.array([row.split() for row in rows], float).reshape(-1, 2)

    def await_step(self, node: int, after: float, not_by: float = 0) -> float:
        while self.driver.poll() is None:
            times, pids = self.heartbeats(node).T
            if len(later := times[(times > after) & (pids != not_by)]):
                return later[0]
            time.sleep(0.25)
        raise SystemExit("The run ended before the faults did.")

    def inflict(self, fault: str, node: int) -> dict:
        for each in range(NODES):
            self.await_step(each, time.monotonic())
        victim, began = int(self.heartbeats(node)[-1, 1]), time.monotonic()
        if fault == "worker":
            psutil.Process(victim).kill()
        elif fault == "learner":
            next(p for p in psutil.process_iter() if p.name().startswith("ray::Learner")).kill()
        elif fault == "node":
            self.network.kill(node)
            self.network.start(node)
        else:
            self.network.connect(node, False)
            time.sleep(PARTITION_SECONDS)
            self.network.connect(node, True)
        if fault == "partition":
            ended = self.await_step(node, time.monotonic())
        else:
            ended = self.await_step(node, began, not_by=victim)
        time.sleep(REST_SECONDS)
        pauses = [
            self.longest_pause(other, began, ended) for other in range(NODES) if other != node
        ]
        return {"fault": fault, "victim out (s)": ended - began, "others paused (s)": max(pauses)}

    def longest_pause(self, node: int, began: float, ended: float) -> float:
        self.await_step(node, ended)
        times = self.heartbeats(node)[:, 0]
        return np.diff(times[times.searchsorted(began) - 1 : times.searchsorted(ended) + 1]).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    arguments, flags = parser.parse_known_args()
    scratch, chance = isolate(), random.Random(0)
    out, os.environ["HEARTBEATS"] = scratch / "run", str(scratch)
    large = ["node", "learner"] * max(1, arguments.kills // 16)
    faults = ["partition", *large, *["worker"] * (arguments.kills - len(large))]
    chance.shuffle(faults)

    network, seconds = Network(NODES, delay_ms=20), 30 + sum(map(USUAL_SECONDS.get, faults))
    train = f"gmac train heartbeat:Heartbeat-v0 --envs 48 --lr 2e-4 --steps 1B --seconds {seconds}"
    command = [*train.split(), "--out", out, "--address", HEAD, "--checkpoint-seconds=10", *flags]
    here = Path(__file__).parent
    soak = Soak(network, scratch, psutil.Popen(command, cwd=here))
    table = pd.DataFrame([soak.inflict(fault, chance.randrange(NODES)) for fault in faults])
    print(table.groupby("fault").agg(["count", "median", "max"]).round(1).to_string())
    assert soak.driver.wait() == 0, "the run failed"

    summary = json.loads((out / "summary.json").read_text())
    print(
        {
            name: summary[name]
            for name in ("steps", "workers_lost", "learner_restarts", "stopped_by")
        }
    )
    assert pd.read_csv(out / "metrics.csv")["steps"].diff().dropna().gt(0).all()
    evaluation = subprocess.check_output(["gmac", "eval", out, "--env", "CartPole-v1", "--json"])
    print(f"Evaluation over 30 episodes: {(score := json.loads(evaluation)['mean']):.0f}")
    assert score > 400, "the run did not learn"


if __name__ == "__main__":
    main()
