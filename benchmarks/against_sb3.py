"""Stable-Baselines3's PPO and gmac-dist's, with equal settings and on the same cores.

    pip install -c constraints.txt -e '.[bench,mujoco]'
    python benchmarks/against_sb3.py

Both get gmac-dist's defaults for vectors: its batches, epochs, shared network and normalisation.
Stable-Baselines3 gets the best of its ways to use the cores. Rates are steps per second, sampled
and trained on, after the first update.
"""

import argparse
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from throughput import steady_summary

from gmac_dist.agent.torsos import DenseTorso
from gmac_dist.config import Request
from gmac_dist.machine import cpu_name, usable_cores


class SharedTorso(BaseFeaturesExtractor):
    def __init__(self, space) -> None:
        super().__init__(space, features_dim=128)
        self.layers = DenseTorso(space.shape, 128, 128)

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("envs", nargs="*", default=["CartPole-v1", "Hopper-v5"])
    parser.add_argument("--seconds", type=float, default=6, help="to measure each system (6)")
    arguments, cores = parser.parse_args(), usable_cores()
    print(f"{cores} cores of {cpu_name()}")
    for env in arguments.envs:
        ways = ((SubprocVecEnv, 1), (DummyVecEnv, 1), (DummyVecEnv, cores))
        rates = {
            f"SB3, {kind.__name__}, {threads} threads": sb3(env, kind, threads, arguments.seconds)
            for kind, threads in ways
        }
        best = max(rates.values())
        for critic in ("scalar", "gmac"):
            summary = steady_summary(
                {"env": env, "critic": critic, "device": "cpu"}, arguments.seconds
            )
            rates[f"gmac-dist, {critic} critic"] = summary["steps_per_second"]
        for name, rate in rates.items():
            print(f"{env:14}{name:48}{rate:8,.0f} steps/s  {rate / best:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
