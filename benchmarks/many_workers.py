"""Whether the learner keeps up with many real workers, under every schedule and payload.

    sudo python benchmarks/many_workers.py [sync+rollouts ...]
    sudo python benchmarks/many_workers.py async+gradients --kills 20

The workers are on nodes in network namespaces. Their environment sleeps and their network is mostly
unused weights, so that they fit on two cores while their messages are as large as Atari's.

The rate is measured first, against that of workers that do nothing but sleep. The environments then
stop sleeping, so that the learner's idling does not count in its CPU time per chunk. A worker needs
230 MB with a CPU build of Torch, and 380 MB with a CUDA build.
"""

import argparse
import math
import os
import random
import time
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import psutil
import torch
from namespaces import HEAD, Network, isolate
from torch import nn

import gmac_dist

ENVS_PER_WORKER, ROLLOUT = 4, 8
CHUNK = ENVS_PER_WORKER * ROLLOUT
FAST_ROUNDS = 10
METHODS = [*map("+".join, product(["sync", "pipelined", "async"], ["rollouts", "gradients"]))]


class Sleepy(gymnasium.Env):
    """Its observations have an Atari frame's size. It sleeps until `alarm` exists."""

    observation_space = gymnasium.spaces.Box(0, 1, (1764,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, seconds: float, alarm: str) -> None:
        self.seconds, self.alarm = seconds, Path(alarm)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(1764, np.float32), {}

    def step(self, action):
        if not self.alarm.exists():
            with self.alarm.with_suffix(".csv").open("a") as times:
                print(os.getpid(), time.monotonic(), sep=",", file=times)
            time.sleep(self.seconds)
        self.steps += 1
        return (
            self.np_random.random(1764, np.float32),
            float(action == 1),
            self.steps >= 50,
            False,
            {},
        )


class Ballast(nn.Module):
    """1.9 MB of weights, as on Atari."""

    def __init__(self, observation_space: gymnasium.Space) -> None:
        super().__init__()
        self.linear, self.unused = nn.Linear(64, 32), nn.Parameter(torch.zeros(465_000))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.linear(observations[:, :64]).tanh()


def settings(method: str, workers: int) -> dict:
    schedule, send = method.split("+")
    algo = "a3c" if method == "async+gradients" else "a2c"
    values = {"algo": algo, "schedule": schedule, "send": send, "network": Ballast, "steps": "1B"}
    sizes = {"workers": workers, "envs": ENVS_PER_WORKER * workers, "rollout": ROLLOUT}
    return values | sizes | {"address": HEAD, "rebalance": False, "eval_every": None}


def actors(kind: str) -> list[psutil.Process]:
    named = psutil.process_iter(["name"])
    return [process for process in named if process.info["name"].startswith(f"ray::{kind}")]


class Stopwatch:
    """A callback that ends the sleeping after some rounds, and then times the learner's CPU."""

    def __init__(self, workers: int, rounds: int, alarm: Path) -> None:
        self.workers, self.rounds, self.alarm = workers, rounds, alarm
        self.begin = math.inf
        self.cpu = []

    def __call__(self, row: dict) -> bool:
        steps = row["steps"]
        if row["workers"] < self.workers or row["restarted_slots"]:
            self.begin = steps
        rounds = (steps - self.begin) / (self.workers * CHUNK)
        if not self.alarm.exists():
            if rounds >= self.rounds:
                self.alarm.touch()
                self.timed = actors("Learner"), actors("Aggre")
        elif rounds >= self.rounds + 2:
            self.cpu.append(
                (steps, *(sum(sum(p.cpu_times()[:2]) for p in kind) for kind in self.timed))
            )
        return rounds >= self.rounds + 2 + FAST_ROUNDS


class Kills:
    """A callback that kills something every two rounds, and stops once all is whole again."""

    def __init__(self, network: Network, workers: int, count: int) -> None:
        self.network, self.workers, self.chance = network, workers, random.Random(0)
        self.faults = ["node", *(["Aggre"] + ["Worker"] * 3) * count][:count]
        self.due = self.pause = 2 * workers * CHUNK

    def __call__(self, row: dict) -> bool:
        if row["steps"] < self.due:
            return False
        if not self.faults:
            self.due += self.pause * (row["workers"] < self.workers)
            return row["workers"] == self.workers
        if (fault := self.faults.pop()) == "node":
            self.network.kill(0)
            self.network.start(0)
        else:
            self.chance.choice(actors(fault)).kill()
        self.due = row["steps"] + self.pause // (2 if self.faults else 1)
        return False


def train(
    method: str, workers: int, sleep: float, alarm: Path, callback: Stopwatch | Kills
) -> dict:
    options = settings(method, workers) | {"env_kwargs": {"seconds": sleep, "alarm": str(alarm)}}
    out = alarm.with_suffix(".run")
    return gmac_dist.train(Sleepy, callback=callback, quiet=True, out=out, **options).summary


def measure(method: str, workers: int, sleep: float, alarm: Path, rounds: int) -> str:
    summary = train(method, workers, sleep, alarm, watch := Stopwatch(workers, rounds, alarm))
    times = pd.read_csv(alarm.with_suffix(".csv"), names=["pid", "time"]).groupby("pid")["time"]
    # Each worker's rate over whole chunks, as chunks arrive in bursts. The first is warm-up.
    starts = [own.to_numpy()[CHUNK::CHUNK] for _, own in times if len(own) > 2 * CHUNK]
    rate = sum(CHUNK / np.diff(own).mean() for own in starts)
    fast_steps, *cpu = np.ptp(watch.cpu, axis=0)
    cells = (
        f"{rate * sleep / workers:.0%}",
        *(f"{1000 * seconds / fast_steps * CHUNK:.2f}" for seconds in cpu),
        f"{summary['bytes_per_step']['payload'] * CHUNK / 1000:,.0f}",
    )
    return f"| {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", default=METHODS, help=", ".join(METHODS))
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--sleep", type=float, default=0.2, help="seconds per step (0.2)")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--kills", type=int, help="of workers, aggregators and at last a node")
    asked = parser.parse_args()
    scratch = isolate()
    network = Network(asked.nodes, delay_ms=0, cpus=asked.workers // asked.nodes)
    if not asked.kills:
        print("| Method | Of the ideal rate | Learner, ms per chunk | Aggregator, ms | KB in |")
    for method in asked.methods:
        common = method, asked.workers, asked.sleep, scratch / method
        if asked.kills:
            summary = train(*common, Kills(network, asked.workers, asked.kills))
            names = "steps", "seconds", "workers", "workers_lost", "learner_restarts"
            print(method, {name: round(summary[name]) for name in names})
        else:
            print(measure(*common, asked.rounds))


if __name__ == "__main__":
    main()
