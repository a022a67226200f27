"""Prints TorchRL's steps per second on the workload of throughput.py, which runs this.

TorchRL leaves the network and the loop to its user, so they are written for speed here: frames stay
bytes until they are used, convolutions are channels-last, and the values come from acting. It runs
in the environment of peers.txt.
"""

import sys
import time

import envpool
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.distributions import Categorical
from torchrl import data
from torchrl.collectors import Collector
from torchrl.envs import EnvBase
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

ROLLOUT, MINIBATCH, EPOCHS = 128, 512, 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Pong(EnvBase):
    """EnvPool's. TorchRL's own wrapper needs libraries that current EnvPool has dropped."""

    def __init__(self, num_envs: int) -> None:
        super().__init__(batch_size=[num_envs])
        self.pool = envpool.make_gymnasium("Pong-v5", num_envs=num_envs, reward_clip=True)
        frames = data.Unbounded((num_envs, 4, 84, 84), dtype=torch.uint8)
        self.observation_spec = data.Composite(pixels=frames, shape=[num_envs])
        self.action_spec = data.Categorical(self.pool.action_space.n, shape=[num_envs])
        self.reward_spec = data.Unbounded((num_envs, 1))

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        if tensordict is None or "_reset" not in tensordict:  # Otherwise EnvPool resets by itself.
            self.frames = self.pool.reset()[0]
        return TensorDict({"pixels": self.frames}, self.batch_size)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self.frames, reward, ended, cut, _ = self.pool.step(tensordict["action"].numpy())
        step = {"pixels": self.frames, "reward": reward[:, None], "done": (ended | cut)[:, None]}
        return TensorDict(step, self.batch_size)

    def _set_seed(self, seed: int | None) -> None:
        pass


class NatureCNN(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        convolutions = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
        layers = (layer for first in convolutions for layer in (first, nn.ReLU(True)))
        self.torso = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(True))
        self.actor, self.critic = nn.Linear(512, actions), nn.Linear(512, 1)
        self.to(DEVICE, memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.torso(pixels.contiguous(memory_format=torch.channels_last) / 255)
        return self.actor(features), self.critic(features)


def steps_per_second(num_envs: int, compiled: bool, seconds: float) -> float:
    env = Pong(num_envs)
    network = NatureCNN(env.pool.action_space.n)
    forward = torch.compile(network, dynamic=False) if compiled else network
    both = TensorDictModule(forward, ["pixels"], ["logits", "value"])
    actor = ProbabilisticActor(
        both, ["logits"], distribution_class=Categorical, return_log_prob=True
    )
    # The critic reads the value that the actor's pass has left, so the torso runs once.
    critic = TensorDictModule(nn.Identity(), ["value"], ["state_value"])
    objective = ClipPPOLoss(
        actor, critic, clip_epsilon=0.1, normalize_advantage=True, functional=False
    )
    optimizer = torch.optim.Adam(network.parameters(), 2.5e-4, fused=True)
    steps, marks = num_envs * ROLLOUT, []
    for rollout in Collector(env, actor, frames_per_batch=steps, policy_device=DEVICE):
        rollout = rollout.to(DEVICE)
        values, following = rollout["value"], rollout.pop("next")
        with torch.no_grad():
            last = network(following["pixels"][:, -1])[1]
        next_values = torch.cat([values[:, 1:], last[:, None]], 1)
        rollout["advantage"], rollout["value_target"] = generalized_advantage_estimate(
            0.99, 0.95, values, next_values, following["reward"], following["done"]
        )
        batch = rollout.exclude("value", "logits").reshape(-1)
        for _ in range(EPOCHS):
            for rows in torch.randperm(steps).split(MINIBATCH):
                losses = objective(batch[rows])
                optimizer.zero_grad()
                sum(
                    losses[f"loss_{part}"] for part in ("objective", "critic", "entropy")
                ).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 0.5)
                optimizer.step()
        marks.append(time.perf_counter())
        if marks[-1] - marks[0] >= seconds:
            break
    return steps * (len(marks) - 1) / (marks[-1] - marks[0])


if __name__ == "__main__":
    print(steps_per_second(int(sys.argv[1]), bool(int(sys.argv[2])), float(sys.argv[3])))
