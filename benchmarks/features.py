"""What each optional feature costs: steps per second with it, against the same run without it.

    pip install -c constraints.txt -e '.[dev]'
    python benchmarks/features.py [--rounds 3] [--seconds 2]

Every run has one process and one core. The two runs of a pair take turns. A second table times
the features that cost a moment now and then, and not a share of each step.
"""

import argparse
import contextlib
import os
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import envpool
import gymnasium
import numpy as np
from gymnasium.spaces import Dict
from gymnasium.wrappers import TransformAction

import gmac_dist
from gmac_dist.run.location import run_folder
from gmac_dist.run.status import read_status
from gmac_dist.run.stored import kind_of


def nested_pendulum() -> gymnasium.Env:
    env = gymnasium.make("Pendulum-v1")
    space = Dict(torque=env.action_space, brake=gymnasium.spaces.Discrete(2))
    return TransformAction(env, lambda action: action["torque"] * action["brake"], space)


class Printing(gymnasium.Wrapper):
    def reset(self, **keywords: object) -> tuple[np.ndarray, dict]:
        print("A new episode begins.")
        return super().reset(**keywords)


def pool(num_envs: int) -> gymnasium.vector.VectorEnv:
    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)


ONE_CORE = {"workers": 0, "cpus_per_worker": 1, "device": "cpu"}
CARTPOLE = {"env": "CartPole-v1"}
VECTORISED = {"env": partial(gymnasium.make_vec, "CartPole-v1")}
PAIRS = {
    "Action masks, Taxi": ({"env": "Taxi-v3", "action_masks": False}, {"action_masks": True}),
    "A `Dict` action, Pendulum": ({"env": "Pendulum-v1"}, {"env": nested_pendulum}),
    "`--info-keys`, Hopper": ({"env": "Hopper-v5"}, {"info_keys": "x_position,x_velocity"}),
    "`--eval-every 10k`, CartPole": (CARTPOLE, {"eval_every": 10_000}),
    "A callback that gets the policy, CartPole": (CARTPOLE, {"policy": True}),
    "Printing at every reset, CartPole": (CARTPOLE, {"wrappers": [Printing]}),
    "Gymnasium's vectorised CartPole": (CARTPOLE, VECTORISED),
    "The same with A2C and 256 environments": (CARTPOLE | {"algo": "a2c", "envs": 256}, VECTORISED),
    "EnvPool's CartPole": (CARTPOLE, {"env": pool}),
    "A grid's convolutions, MinAtar Asterix": (
        {"env": "MinAtar/Asterix-v1", "network": "mlp"},
        {"network": "gmac"},
    ),
}


def rate(seconds: float, policy: bool = False, **settings: object) -> float:
    rows = []

    def long_enough(row) -> bool:
        if policy:
            row.policy()
        rows.append((row["steps"], row["seconds"]))
        return rows[-1][1] - rows[0][1] >= seconds

    machine = ONE_CORE | {"steps": 10**9}
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        gmac_dist.train(**settings | machine, callback=long_enough, out=f"{folder}/run")
    steps, took = np.subtract(rows[-1], rows[0])
    return steps / took


def moments(root: Path, rounds: int) -> None:
    def train(steps: int = 1, **settings: object) -> gmac_dist.Run:
        out = tempfile.mkdtemp(dir=root)
        return gmac_dist.train(
            "Acrobot-v1", steps=steps, out=out, quiet=True, **ONE_CORE, **settings
        )

    folder = run_folder((run := train(50_000)).path)
    settings = kind_of(folder).read_settings(folder)
    calls = {
        "A run of one update": train,
        "The same with `--init-from`": partial(train, init_from=run.path),
        "Writing `status.json`, every 2 s": partial(folder.write_live, run.summary),
        "Reading it, as `gmac status` does": partial(read_status, run.path),
        "Redrawing `report.html`, every 60 s": partial(folder.write_report, settings, run.summary),
    }
    print("\n| On Acrobot | Milliseconds |\n|---|---|")
    for name, call in calls.items():
        print(f"| {name} | {1000 * median(timeit.repeat(call, number=1, repeat=rounds)):,.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    print("| Feature | Without, steps/s | With | Ratio |\n|---|---|---|---|")
    for name, (plain, change) in PAIRS.items():
        rounds = [
            [rate(arguments.seconds, **settings) for settings in (plain, plain | change)]
            for _ in range(arguments.rounds)
        ]
        without, using = map(median, zip(*rounds, strict=True))
        print(f"| {name} | {without:,.0f} | {using:,.0f} | {using / without:.2f} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        moments(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
