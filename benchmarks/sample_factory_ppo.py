"""Prints Sample Factory's steps per second on the workload of throughput.py, which runs this.

It is Sample Factory's own EnvPool example for Atari. That needs older libraries than gmac-dist, so
it runs in an environment of its own: see sample-factory.txt.
"""

import sys
import tempfile
import time

import torch
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.train import make_runner
from sf_examples.envpool.atari.train_envpool_atari import parse_atari_args, register_atari_envs

ROLLOUT, MINIBATCH = 128, 512


class Clock(AlgoObserver):
    """Times whole updates from the end of the first, and stops the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.marks: dict[int, float] = {}

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        if steps := runner.env_steps.get(0):
            self.marks.setdefault(steps, time.perf_counter())
            if max(self.marks.values()) - min(self.marks.values()) >= self.seconds:
                runner.cfg.train_for_env_steps = 0

    @property
    def steps_per_second(self) -> float:
        first, last = min(self.marks), max(self.marks)
        return (last - first) / (self.marks[last] - self.marks[first])


def steps_per_second(num_envs: int, workers: int, seconds: float, folder: str) -> float:
    flags = {
        "env": "atari_pong",
        "train_dir": folder,
        "device": "gpu" if torch.cuda.is_available() else "cpu",
        "serial_mode": workers == 0,  # The only mode in which its learner takes several cores.
        "async_rl": workers > 0,
        "num_workers": workers or 1,
        "env_agents": num_envs // (workers or 1),
        "rollout": ROLLOUT,
        "batch_size": MINIBATCH,
        "num_batches_per_epoch": num_envs * ROLLOUT // MINIBATCH,
        "summaries_use_frameskip": False,
    }
    register_atari_envs()
    _, runner = make_runner(parse_atari_args([f"--{name}={v}" for name, v in flags.items()]))
    runner.register_observer(clock := Clock(seconds))
    runner.init()
    runner.run()
    return clock.steps_per_second


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(steps_per_second(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), folder))
