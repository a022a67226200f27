"""Prints rl_games' steps per second on the workload of throughput.py, which runs this.

It starts from rl_games' own EnvPool settings for Pong, and drops the extras that the workload
lacks. It runs in the environment of peers.txt.
"""

import sys
import tempfile
import time
from importlib.resources import files

import torch
import yaml
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

ROLLOUT, MINIBATCH = 128, 512


class Clock(AlgoObserver):
    """Times whole updates from the end of the first, and stops the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.marks: list[float] = []

    def after_init(self, algo) -> None:
        self.algo = algo

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        if epoch_num > len(self.marks):  # It is called twice once episodes have ended.
            self.marks.append(time.perf_counter())
        if self.marks[-1] - self.marks[0] >= self.seconds:
            self.algo.max_epochs = epoch_num


def steps_per_second(num_envs: int, compiled: bool, seconds: float, folder: str) -> float:
    settings = yaml.safe_load(
        files("rl_games").joinpath("configs/atari/ppo_pong_envpool.yaml").read_text()
    )
    network, config = settings["params"]["network"], settings["params"]["config"]
    network["cnn"]["activation"] = network["mlp"]["activation"] = "relu"
    config |= {
        "device": "cuda" if torch.cuda.is_available() else "cpu",
        "train_dir": folder,
        "num_actors": num_envs,
        "horizon_length": ROLLOUT,
        "minibatch_size": MINIBATCH,
        "torch_compile": compiled,
        "normalize_input": False,
        "normalize_value": False,
        "use_diagnostics": False,
    }
    config["env_config"]["env_type"] = "gymnasium"
    runner = Runner(clock := Clock(seconds))
    runner.load(settings)
    runner.run({"train": True})
    return num_envs * ROLLOUT * (len(clock.marks) - 1) / (clock.marks[-1] - clock.marks[0])


if __name__ == "__main__":
    num_envs, compiled, seconds = int(sys.argv[1]), bool(int(sys.argv[2])), float(sys.argv[3])
    with tempfile.TemporaryDirectory() as folder:
        print(steps_per_second(num_envs, compiled, seconds, folder))
