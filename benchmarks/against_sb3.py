"""Stable-Baselines3's PPO and gmac-dist's, with equal settings and on the same cores.

    pip install -c constraints.txt -e '.[bench,mujoco]'
    python benchmarks/against_sb3.py

Both get gmac-dist's batches, epochs and normalisation for vectors, a shared network and Adam.
Stable-Baselines3 gets the best of its ways to use the cores. Rates are steps per second, sampled
and trained on, after the first update: the best of several rounds, in which the systems take turns.
"""

import argparse
import time
from collections.abc import Iterator

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from throughput import steady_summary
from torch import nn

from gmac_dist.config import Request
from gmac_dist.machine import cpu_name, usable_cores

ALIKE = {"device": "cpu", "optimizer": "adam", "torsos": "shared"}


class SharedTorso(BaseFeaturesExtractor):
    def __init__(self, space) -> None:
        super().__init__(space, features_dim=128)
        self.layers = nn.Sequential(*create_mlp(space.shape[0], -1, [128, 128], nn.Tanh))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def sb3(env: str, kind: type, threads: int, seconds: float) -> float:
    settings = Request.parse({"env": env}).resolve("cpu", images=False, atari=False)
    torch.set_num_threads(threads)
    options = {"start_method": "fork"} if kind is SubprocVecEnv else {}
    envs = make_vec_env(env, settings.envs, vec_env_cls=kind, vec_env_kwargs=options)
    model = PPO(
        "MlpPolicy",
        VecNormalize(envs),
        learning_rate=settings.lr,
        n_steps=settings.rollout,
        batch_size=settings.minibatch,
        n_epochs=settings.epochs,
        policy_kwargs={"features_extractor_class": SharedTorso, "net_arch": []},
        device="cpu",
    )
    model.learn(settings.batch)
    began, before = time.perf_counter(), model.num_timesteps
    while (elapsed := time.perf_counter() - began) < seconds:
        model.learn(2 * settings.batch, reset_num_timesteps=False)
    envs.close()
    return (model.num_timesteps - before) / elapsed


def one_round(env: str, seconds: float) -> Iterator[tuple[str, float]]:
    for kind, threads in ((SubprocVecEnv, 1), (DummyVecEnv, 1), (DummyVecEnv, usable_cores())):
        yield f"SB3, {kind.__name__}, {threads} threads", sb3(env, kind, threads, seconds)
    for critic in ("scalar", "gmac"):
        summary = steady_summary({"env": env, "critic": critic} | ALIKE, seconds)
        yield f"gmac-dist, {critic} critic", summary["steps_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("envs", nargs="*", default=["CartPole-v1", "Hopper-v5"])
    parser.add_argument("--seconds", type=float, default=3, help="to measure each system (3)")
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts (3)")
    arguments = parser.parse_args()
    print(f"{usable_cores()} cores of {cpu_name()}")
    for env in arguments.envs:
        rounds = [dict(one_round(env, arguments.seconds)) for _ in range(arguments.rounds)]
        rates = {name: max(rates[name] for rates in rounds) for name in rounds[0]}
        best = max(rate for name, rate in rates.items() if name.startswith("SB3"))
        for name, rate in rates.items():
            print(f"{env:14}{name:48}{rate:8,.0f} steps/s  {rate / best:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
