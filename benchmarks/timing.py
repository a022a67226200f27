"""The timing table: training against its limits, every command, and growth at ten times the size.

    pip install -c constraints.txt -e '.[dev]'
    python benchmarks/timing.py [training] [commands] [growth]

It runs on the CPU, on environments that no default was tuned on.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from limits import limits

from gmac_dist.machine import cpu_name, usable_cores

ONE_CORE = "The learner has one core, and values stale rollouts again."
MESSAGES = "A round trip through Ray takes milliseconds, and {}."
# Each with the reason why it may run below half of its limit.
TRAINING = {
    "Acrobot-v1 algo=ppo critic=gmac envs=32": "The energy loss costs more than this network.",
    "Acrobot-v1 algo=ppo critic=scalar schedule=pipelined envs=1024": "",
    "Acrobot-v1 algo=reinforce critic=none envs=8": "A batch waits for its longest game.",
    "Acrobot-v1 algo=actor-critic critic=q envs=256": MESSAGES.format("every step makes one"),
    "MountainCar-v0 algo=a2c critic=gmac send=gradients envs=8": MESSAGES.format(
        "carries 64 steps"
    ),
    "MountainCar-v0 algo=ppo critic=iqac-e lstm=64 envs=32": "",
    "Walker2d-v5 algo=a3c critic=scalar envs=64": "",
    "Walker2d-v5 algo=ppo critic=q-sa send=gradients network=gmac envs=32": MESSAGES.format(
        "each minibatch makes one"
    ),
    "Swimmer-v5 algo=trpo critic=gmac envs=32": "The limit leaves out the conjugate gradient.",
    "Enduro algo=ppo critic=gmac network=gmac envs=32": "",
    "MsPacman algo=impala critic=scalar network=nature envs=128": "",
    "Frostbite algo=a3c critic=iqac envs=16": "",
    "Asterix algo=a2c critic=gmac network=impala schedule=pipelined envs=8": ONE_CORE,
    "hex(board_size=7) recipe=zero envs=256": "",
}
STEADY = """
import json, sys, gmac_dist
values, rows = json.loads(sys.argv[1]), []
def long_enough(row):
    rows.extend([row["seconds"]] * bool(row["steps_per_second"]))
    return rows and rows[-1] - rows[0] >= 3
start = gmac_dist.self_play if "game" in values else gmac_dist.train
start(**values, steps=10**9, device="cpu", out="run", callback=long_enough)
"""
COMMANDS = (
    "python -c 'import torch'",
    "gmac --help",
    "gmac completion bash",
    "gmac doctor",
    "gmac train Enduro --steps 2k --out run",
    "gmac resume run --steps 4k",
    "gmac train Enduro --steps 2k --init-from run --out warm",
    "gmac status run",
    "gmac eval run --episodes 4",
    "gmac export run",
    "gmac inspect run --steps 200 --states 2 --returns 4",
    "python -c 'import gmac_dist; gmac_dist.load(\"run\")'",
    "gmac compare Acrobot-v1 --vary algo=ppo,a2c --seeds 2 --steps 10k --workers 0 --out study",
    "gmac report study",
    "gmac scale Acrobot-v1 --workers 1 --seconds 1 --repeats 1",
    "gmac study variance",
    "gmac selfplay othello --steps 512 --out game",
    "gmac eval game --episodes 4",
    "gmac play game --second",
)
GROWTH = (
    "gmac train FrozenLake-v1 --algo a2c --envs 256 --workers 0 --steps {steps} --out run",
    "gmac resume run --workers 0 --steps {more}",
    "gmac report run",
)


def timed(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds, and the peak MiB of its largest process."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as log:
        began, streams = (
            time.perf_counter(),
            {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log},
        )
        _, status, usage = os.wait4(
            subprocess.Popen(command, cwd=folder, env=environment, **streams).pid, 0
        )
        if status:
            log.seek(0)
            sys.exit(f"{shlex.join(command)} failed:\n{log.read()}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def training() -> None:
    print("\n| Training | Steps/s | Environment | Network | Both | Share | Why below half |")
    print("|---" * 7 + "|")
    for line, reason in TRAINING.items():
        name, *flags = line.split()
        values = dict(flag.split("=") for flag in flags)
        values["game" if "recipe" in values else "env"] = name
        with tempfile.TemporaryDirectory() as folder:
            timed(["python", "-c", STEADY, json.dumps(values)], folder)
            summary = json.loads(Path(folder, "run/summary.json").read_text())
        alone = limits(values, summary["steps"] / summary["updates"])
        rate, both = summary["steps_per_second"], 1 / sum(1 / limit for limit in alone)
        rates = " | ".join(f"{each:,.0f}" for each in (rate, *alone, both))
        why = (reason or "UNEXPLAINED") if rate < both / 2 else ""
        print(f"| `{line}` | {rates} | {rate / both:.0%} | {why} |", flush=True)


def commands() -> None:
    print("\n| Command | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            print(f"| `{command}` | {timed(shlex.split(command), folder)[0]:.1f} |", flush=True)


def growth() -> None:
    costs = []
    for steps in (300_000, 3_000_000):
        with tempfile.TemporaryDirectory() as folder:
            lines = (command.format(steps=steps, more=steps + 10_000) for command in GROWTH)
            costs.append([timed(line.split(), folder) for line in lines])
    print("\n| From 0.3M steps to 3M | Seconds | Ratio | Peak MiB | Ratio |\n" + "|---" * 5 + "|")
    for command, *sizes in zip(GROWTH, *costs, strict=True):
        cells = (f"{a:,.1f} to {b:,.1f} | {b / a:.1f}" for a, b in zip(*sizes, strict=True))
        print(f"| `gmac {command.split()[1]}` | {' | '.join(cells)} |")


def main() -> None:
    parts = {part.__name__: part for part in (training, commands, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"There is no part called {unknown.pop()}.")
    print(f"{usable_cores()} cores of {cpu_name()}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
