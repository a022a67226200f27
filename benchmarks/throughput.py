"""The emulator's ceiling, the peers' PPO and gmac-dist, one after another on the same workload.

    pip install -c constraints.txt -e '.[bench]'
    python -m venv .venv-sf && .venv-sf/bin/pip install -r benchmarks/sample-factory.txt
    python benchmarks/throughput.py small    # for two cores
    python benchmarks/throughput.py paper    # for a GPU host

Both are Pong with PPO and the Nature CNN: 128 steps per copy, minibatches of 512, 4 epochs.
Rates are agent steps per second, sampled and trained on, after warm-up.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.machine import cpu_name, usable_cores
from gmac_dist.networks.network import has_bfloat16

COPIES = {"small": 16, "paper": 64}
ON_A_CPU = ("critic=gmac", "critic=scalar", "critic=gmac precision=float32")
ON_A_GPU = (
    "schedule=pipelined",
    "schedule=pipelined critic=scalar",
    "schedule=sync",
    *(f"algo={algo} send=gradients workers=4 rollout=128" for algo in ("a3c", "a2c", "ppo")),
)


def ceiling(num_envs: int, game: str = "pong") -> float:
    """The best of several tries, as the kernel sometimes leaves two threads on one core."""
    emulators = AtariVectorEnv(game, num_envs, num_threads=usable_cores())
    emulators.reset(seed=0)
    generator, rates = np.random.default_rng(0), []
    for _ in range(5):
        began, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < 1:
            emulators.step(generator.integers(emulators.single_action_space.n, size=num_envs))
            steps += num_envs
        rates.append(steps / elapsed)
    return max(rates)


def peer(python: str, script: str, *arguments: float) -> float:
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{script} failed:\n{result.stderr[-2000:]}")
    return float(result.stdout.splitlines()[-1])


def peers(num_envs: int, seconds: float, sample_factory: str) -> Iterator[tuple[str, float]]:
    cores = usable_cores()
    for n in sorted({n for n in (cores // 2, cores) if n and num_envs % n == 0} or {1}):
        yield f"RLlib, {n} env runners", peer(sys.executable, "rllib_ppo.py", num_envs, n, seconds)
    for n in (0, 1, 4, 8) if cores >= 8 else (0, 1):
        name = f"Sample Factory, {n} workers" if n else "Sample Factory, serial"
        yield name, peer(sample_factory, "sample_factory_ppo.py", num_envs, n, seconds)


def steady_summary(values: dict, seconds: float) -> dict:
    """Of a run in a process of its own, which trains for `seconds` after its warm-up."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial("benchmark", f"{folder}/run", values, steady_seconds=seconds)
        with trial.start([], {}) as process:
            if process.wait():
                sys.exit(f"{values} failed:\n{trial.log_file.read_text()}")
        return json.loads(Path(trial.folder, "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=COPIES)
    parser.add_argument("--seconds", type=float, default=20, help="to measure each system (20)")
    parser.add_argument("--sample-factory", default=".venv-sf/bin/python", metavar="PYTHON")
    parser.add_argument("--no-peers", action="store_true", help="only the ceiling and gmac-dist")
    arguments = parser.parse_args()
    num_envs, seconds = COPIES[arguments.workload], arguments.seconds
    if not arguments.no_peers and not shutil.which(arguments.sample_factory):
        parser.error(f"There is no {arguments.sample_factory}. The top of this file sets it up.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    print(f"{usable_cores()} cores of {cpu_name()}, bfloat16 {has_bfloat16('cpu')}, GPU {gpu}")

    limit = ceiling(num_envs)
    rivals = {} if arguments.no_peers else dict(peers(num_envs, seconds, arguments.sample_factory))

    def show(name: str, rate: float, note: str = "") -> None:
        lead = f"{rate / max(rivals.values()):5.2f}x the fastest peer  " if rivals else ""
        share = f"{rate / limit:4.0%} of the ceiling"
        print(f"{name:62}{rate:8,.0f} steps/s  {lead}{share}  {note}", flush=True)

    for name, rate in ({"Emulator ceiling": limit} | rivals).items():
        show(name, rate)
    for flags in ON_A_GPU if gpu else ON_A_CPU:
        workload = {"env": "Pong", "preset": "paper", "network": "nature", "envs": num_envs}
        summary = steady_summary(workload | dict(f.split("=") for f in flags.split()), seconds)
        first_step = f"first step at {summary['startup_seconds']:.1f} s"
        show(f"gmac-dist {flags}", summary["steps_per_second"], first_step)


if __name__ == "__main__":
    main()
