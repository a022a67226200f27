"""A problem small enough that its policy gradient is known exactly.

It has a few stages of a few rooms each. Every step leads to a room of the next stage, by chances
that depend on the action. The policy is a fixed table of logits, and nothing is discounted.
"""

from typing import NamedTuple

import torch
from torch import Tensor

STAGES, ROOMS, ACTIONS = 6, 2, 2
MEAN_REWARD, REWARD_NOISE = 1.0, 0.5


class Episodes(NamedTuple):
    rooms: Tensor  # [STAGES, N]
    actions: Tensor  # [STAGES, N]
    rewards: Tensor  # [STAGES, N]


class Maze:
    def __init__(self) -> None:
        generator, table = torch.Generator().manual_seed(0), (STAGES, ROOMS, ACTIONS)
        self.logits, rewards = torch.randn(2, *table, generator=generator, dtype=torch.float64)
        self.rewards = MEAN_REWARD + rewards
        doors = torch.randn(*table, ROOMS, generator=generator, dtype=torch.float64)
        self.doors = (2 * doors).softmax(-1)

    def values(self, logits: Tensor) -> Tensor:  # [STAGES, ROOMS]
        """By dynamic programming."""
        values = [self.rewards.new_zeros(ROOMS)]
        for stage in reversed(range(STAGES)):
            action_values = self.rewards[stage] + self.doors[stage] @ values[0]
            values.insert(0, (logits[stage].softmax(-1) * action_values).sum(-1))
        return torch.stack(values[:-1])

    def exact_gradient(self) -> Tensor:  # [STAGES, ROOMS, ACTIONS]
        """Of the expected return. Every room is as likely to be the first."""
        logits = self.logits.clone().requires_grad_()
        return torch.autograd.grad(self.values(logits)[0].mean(), logits)[0]

    def play(self, count: int, generator: torch.Generator) -> Episodes:
        rooms, steps = torch.randint(ROOMS, (count,), generator=generator), []
        for stage in range(STAGES):
            actions = (
                self.logits[stage, rooms].softmax(-1).multinomial(1, generator=generator)[:, 0]
            )
            noise = REWARD_NOISE * torch.randn(count, generator=generator, dtype=torch.float64)
            steps.append((rooms, actions, self.rewards[stage, rooms, actions] + noise))
            rooms = self.doors[stage, rooms, actions].multinomial(1, generator=generator)[:, 0]
        return Episodes(*map(torch.stack, zip(*steps, strict=True)))

    def scores(self, episodes: Episodes) -> Tensor:  # [STAGES, N, ROOMS, ACTIONS]
        """The gradient of each step's log-probability, by the logits of its own stage."""
        taken = torch.eye(ACTIONS)[episodes.actions].unsqueeze(-2)
        visited = torch.eye(ROOMS)[episodes.rooms].unsqueeze(-1)
        return visited * (taken - self.logits.softmax(-1).unsqueeze(1))
