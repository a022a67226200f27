"""The emulator's ceiling, RLlib's PPO and gmac-dist, one after another on the same workload.

    pip install -e '.[bench]'
    python benchmarks/throughput.py small    # for two cores
    python benchmarks/throughput.py paper    # for a GPU host

Both are Pong with PPO and the Nature CNN: 128 steps per copy, minibatches of 512, 4 epochs.
Rates are agent steps per second, sampled and trained on, after warm-up.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from gmac_dist.agent.model import has_bfloat16
from gmac_dist.machine import cpu_name, usable_cores

COPIES = {"small": 16, "paper": 64}


def ceiling(copies: int) -> float:
    """The best of several tries, as the kernel sometimes leaves two threads on one core."""
    emulators = AtariVectorEnv("pong", copies, num_threads=usable_cores())
    emulators.reset(seed=0)
    generator, rates = np.random.default_rng(0), []
    for _ in range(10):
        began, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < 1:
            emulators.step(generator.integers(6, size=copies))
            steps += copies
        rates.append(steps / elapsed)
    return max(rates)


def rllib(copies: int, runners: int, seconds: float) -> float:
    script = Path(__file__).with_name("rllib_ppo.py")
    command = [sys.executable, script, *map(str, (copies, runners, seconds))]
    return float(subprocess.check_output(command, text=True).splitlines()[-1])


def gmac(copies: int, seconds: float, flags: str) -> dict:
    with tempfile.TemporaryDirectory() as out:
        workload = f"Pong --preset paper --network nature --envs {copies} --seconds {seconds + 10}"
        command = [sys.executable, "-m", "gmac_dist", "train", *f"{workload} {flags}".split()]
        subprocess.run([*command, "--out", out], check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(out, "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=COPIES)
    parser.add_argument("--seconds", type=float, default=20, help="to measure each system (20)")
    arguments = parser.parse_args()
    copies, seconds, cores = COPIES[arguments.workload], arguments.seconds, usable_cores()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    print(f"{cores} cores of {cpu_name()}, bfloat16 {has_bfloat16('cpu')}, GPU {gpu}")

    limit = ceiling(copies)
    counts = sorted({n for n in (cores // 2, cores) if n and copies % n == 0} or {1})
    peers = {f"RLlib PPO, {n} env runners": rllib(copies, n, seconds) for n in counts}
    best_peer = max(peers.values())

    def show(name: str, rate: float, note: str = "") -> None:
        ratios = f"{rate / best_peer:5.2f}x RLlib  {rate / limit:4.0%} of the ceiling"
        print(f"{name:58}{rate:8,.0f} steps/s  {ratios}  {note}", flush=True)

    for name, rate in ({"Emulator ceiling": limit} | peers).items():
        show(name, rate)
    schedule = "--schedule pipelined" if gpu else "--schedule sync"
    variant = "--schedule sync" if gpu else f"{schedule} --precision float32"
    for flags in (f"{schedule} --critic scalar", schedule, variant):
        summary = gmac(copies, seconds, flags)
        first_step = f"first step at {summary['startup_seconds']:.1f} s"
        show(f"gmac-dist {flags}", summary["steps_per_second"], first_step)


if __name__ == "__main__":
    main()
