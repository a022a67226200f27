"""gmac-dist against its peers' PPO on the same workload, in float32 and in interleaved rounds.

    pip install -c constraints.txt -e '.[bench]'
    python -m venv .venv-peers && .venv-peers/bin/pip install -r benchmarks/peers.txt
    python3.11 -m venv .venv-sf && .venv-sf/bin/pip install -r benchmarks/sample-factory.txt
    python benchmarks/throughput.py small    # for two cores
    python benchmarks/throughput.py paper    # for a GPU host

Both are Pong with PPO and the Nature CNN: 128 steps per environment, minibatches of 512, 4 epochs.
Rates are agent steps per second, sampled and trained on, after warm-up. The first round tries each
of a peer's settings, and later rounds repeat its fastest.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.machine import cpu_name, usable_cores
from gmac_dist.networks.network import choose_device, has_bfloat16

NUM_ENVS = {"small": 16, "paper": 64}
Systems = dict[str, dict[str, Callable[[], float]]]  # How to measure each, by its settings.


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


def peers(num_envs: int, seconds: float, python: str, sample_factory: str) -> Systems:
    def choices(python: str, script: str, settings: dict[str, int]) -> dict[str, Callable]:
        run = partial(peer, python, script, num_envs)
        return {name: partial(run, setting, seconds) for name, setting in settings.items()}

    cores = usable_cores()
    counts = sorted({n for n in (cores // 2, cores) if n and num_envs % n == 0} or {1})
    runners = {f"env runners: {n}": n for n in counts}
    workers = {"serial": 0} | {f"workers: {n}": n for n in ((1, 4, 8) if cores >= 8 else (1,))}
    compilation = {"eager": 0, "compiled": 1}
    return {
        "RLlib": choices(sys.executable, "rllib_ppo.py", runners),
        "Sample Factory": choices(sample_factory, "sample_factory_ppo.py", workers),
        "rl_games": choices(python, "rl_games_ppo.py", compilation),
        "TorchRL": choices(python, "torchrl_ppo.py", compilation),
    }


def ours(num_envs: int, seconds: float) -> Systems:
    def rate(**settings: str) -> float:
        workload = {"env": "Pong", "preset": "paper", "network": "nature", "envs": num_envs}
        return steady_summary(workload | settings, seconds)["steps_per_second"]

    device = choose_device("auto")
    schedule = "pipelined" if device == "cuda" else "sync"
    run = partial(rate, schedule=schedule, precision="float32")
    systems = {
        "gmac-dist, GMAC critic": {schedule: run},
        "gmac-dist, scalar critic": {schedule: partial(run, critic="scalar")},
    }
    if has_bfloat16(device):
        systems["gmac-dist, bfloat16"] = {schedule: partial(run, precision="bfloat16")}
    return systems


def steady_summary(values: dict, seconds: float) -> dict:
    """Of a run in a process of its own, which trains for `seconds` after its warm-up."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial("benchmark", f"{folder}/run", values, steady_seconds=seconds)
        with trial.start([], {}) as process:
            if process.wait():
                sys.exit(f"{values} failed:\n{trial.log_file.read_text()}")
        return json.loads(Path(trial.folder, "summary.json").read_text())


def interleaved(systems: Systems, rounds: int) -> dict[str, tuple[str, list[float]]]:
    """Each system's fastest settings, and their rate in each round."""

    def measured(system: str, settings: str) -> float:
        rate = systems[system][settings]()
        print(f"{system}, {settings}: {rate:,.0f}", file=sys.stderr)
        return rate

    results = {}
    for system, choices in systems.items():
        rate, settings = max((measured(system, settings), settings) for settings in choices)
        results[system] = settings, [rate]
    for later in range(rounds - 1):
        # The order turns round, so that a drift in the machine's speed favours nobody.
        for system in list(systems)[:: 1 if later % 2 else -1]:
            settings, rates = results[system]
            rates.append(measured(system, settings))
    return results


def spread(values: list[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=NUM_ENVS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement (20)")
    parser.add_argument("--peers", default=".venv-peers/bin/python", metavar="PYTHON")
    parser.add_argument("--sample-factory", default=".venv-sf/bin/python", metavar="PYTHON")
    parser.add_argument("--no-peers", action="store_true", help="only the ceiling and gmac-dist")
    arguments = parser.parse_args()
    num_envs, seconds = NUM_ENVS[arguments.workload], arguments.seconds
    pythons = () if arguments.no_peers else (arguments.peers, arguments.sample_factory)
    for python in pythons:
        if not shutil.which(python):
            parser.error(f"There is no {python}. The top of this file sets it up.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    print(f"{usable_cores()} cores of {cpu_name()}, bfloat16 {has_bfloat16('cpu')}, GPU {gpu}\n")

    rivals = peers(num_envs, seconds, *pythons) if pythons else {}
    emulator = {"The emulator alone": {"random actions": partial(ceiling, num_envs)}}
    results = interleaved(emulator | rivals | ours(num_envs, seconds), arguments.rounds)
    fastest = max((results[system][1] for system in rivals), key=median, default=None)
    print("| System | Settings | Steps/s | Times the fastest peer |\n|---|---|---|---|")
    for system, (settings, rates) in results.items():
        lead = spread(list(np.divide(rates, fastest)), ".2f") if fastest else ""
        print(f"| {system} | {settings} | {spread(rates, ',.0f')} | {lead} |")


if __name__ == "__main__":
    main()
