"""Prints RLlib's steps per second on the workload of throughput.py, which runs this.

Frames are stacked by connectors, as RLlib recommends for Atari, so that each is sent once.
"""

import sys
import time

import gymnasium
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

from gmac_dist.distributed.connect import embedded_ray
from gmac_dist.machine import usable_cores

ROLLOUT = 128
NATURE_CNN = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    conv_activation="relu",
    head_fcnet_hiddens=[512],
    vf_share_layers=True,
)


def pong(config: dict) -> gymnasium.Env:
    game = gymnasium.make("ale_py:PongNoFrameskip-v4")
    return wrap_atari_for_new_api_stack(game, dim=84, framestack=None)


def steps_per_second(num_envs: int, runners: int, seconds: float) -> float:
    tune.register_env("pong", pong)
    algorithm = (
        PPOConfig()
        .environment("pong", clip_rewards=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=num_envs // runners,
            rollout_fragment_length=ROLLOUT,
            env_to_module_connector=lambda *_, **__: FrameStackingEnvToModule(num_frames=4),
        )
        .learners(num_learners=0, num_gpus_per_learner=int(torch.cuda.is_available()))
        .training(
            learner_connector=lambda *_, **__: FrameStackingLearner(num_frames=4),
            train_batch_size_per_learner=num_envs * ROLLOUT,
            minibatch_size=512,
            num_epochs=4,
            use_kl_loss=False,
        )
        .rl_module(model_config=NATURE_CNN)
        .build_algo()
    )
    torch.set_num_threads(usable_cores())
    before = algorithm.train()["num_env_steps_sampled_lifetime"]
    began, after = time.perf_counter(), before
    while (elapsed := time.perf_counter() - began) < seconds:
        after = algorithm.train()["num_env_steps_sampled_lifetime"]
    return (after - before) / elapsed


if __name__ == "__main__":
    num_envs, runners, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    with embedded_ray(runners + 1, torch.cuda.device_count(), object_store_bytes=4 * 2**30):
        print(steps_per_second(num_envs, runners, seconds))
