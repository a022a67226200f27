"""A problem small enough that its policy gradient is known exactly.

It has a few levels of a few rooms each. Every step leads to a room of the next level, by chances
that depend on the action. The policy is a fixed table of logits, and nothing is discounted.
"""

from typing import NamedTuple

import torch
from torch import Tensor

LEVELS, ROOMS, ACTIONS = 6, 2, 2
MEAN_REWARD, REWARD_NOISE = 1.0, 0.5


class Episodes(NamedTuple):
    rooms: Tensor  # [LEVELS, N]
    actions: Tensor  # [LEVELS, N]
    rewards: Tensor  # [LEVELS, N]


class Maze:
    def __init__(self) -> None:
        generator, table = torch.Generator().manual_seed(0), (LEVELS, ROOMS, ACTIONS)
        self.logits, rewards = torch.randn(2, *table, generator=generator, dtype=torch.float64)
        self.rewards = MEAN_REWARD + rewards
        doors = torch.randn(*table, ROOMS, generator=generator, dtype=torch.float64)
        self.doors = (2 * doors).softmax(-1)

    def values(self, logits: Tensor) -> Tensor:  # [LEVELS, ROOMS]
        """The exact state values, by dynamic programming."""
        values = [self.rewards.new_zeros(ROOMS)]
        for level in reversed(range(LEVELS)):
            action_values = self.rewards[level] + self.doors[level] @ values[0]
            values.insert(0, (logits[level].softmax(-1) * action_values).sum(-1))
        return torch.stack(values[:-1])

    def exact_gradient(self) -> Tensor:  # [LEVELS, ROOMS, ACTIONS]
        """The gradient of the expected return. Every room is equally likely to be the first."""
        logits = self.logits.clone().requires_grad_()
        return torch.autograd.grad(self.values(logits)[0].mean(), logits)[0]

    def play(self, count: int, generator: torch.Generator) -> Episodes:
        rooms, steps = torch.randint(ROOMS, (count,), generator=generator), []
        for level in range(LEVELS):
            actions = (
                self.logits[level, rooms].softmax(-1).multinomial(1, generator=generator)[:, 0]
            )
            noise = REWARD_NOISE * torch.randn(count, generator=generator, dtype=torch.float64)
            steps.append((rooms, actions, self.rewards[level, rooms, actions] + noise))
            rooms = self.doors[level, rooms, actions].multinomial(1, generator=generator)[:, 0]
        return Episodes(*map(torch.stack, zip(*steps, strict=True)))

    def scores(self, episodes: Episodes) -> Tensor:  # [LEVELS, N, ROOMS, ACTIONS]
        """The gradient of each step's log-probability, by the logits of its own level."""
        taken = torch.eye(ACTIONS)[episodes.actions].unsqueeze(-2)
        visited = torch.eye(ROOMS)[episodes.rooms].unsqueeze(-1)
        return visited * (taken - self.logits.softmax(-1).unsqueeze(1))
