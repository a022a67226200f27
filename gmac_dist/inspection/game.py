"""Plays one game, and keeps what the critic expected at every step."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lz4 import block
from torch import Tensor

from gmac_dist.agent.policy import Policy
from gmac_dist.config import Settings
from gmac_dist.envs.stage import Stage, why_it_cannot_draw
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.returns import Transitions, gae, trained_rewards

log = logging.getLogger(__name__)


class Picture(NamedTuple):
    """Compressed, as a game's worth would take gigabytes."""

    shape: tuple[int, ...]
    content: bytes

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Picture":
        return cls(pixels.shape, block.compress(pixels.astype(np.uint8).tobytes()))

    def pixels(self) -> np.ndarray:
        return np.frombuffer(block.decompress(self.content), np.uint8).reshape(self.shape)


class Moment(NamedTuple):
    mark: Any  # The stage's.
    memory: Tensor  # The policy's.


@dataclass(frozen=True)
class Game:
    forecasts: GaussianMixture  # [T, K]
    returns: Tensor  # [T], under the reward and the discount of training
    scores: np.ndarray  # [T + 1], raw, before each step and after the last
    pictures: list[Picture]  # Empty if the environment cannot draw.
    moments: list[Moment]
    finished: bool

    def __len__(self) -> int:
        return len(self.returns)


def play(policy: Policy, stage: Stage, seed: int, most_steps: int, draws: torch.Generator) -> Game:
    observation, memory = stage.reset(seed), torch.zeros(policy.model.memory_size)
    forecasts, pictures, moments, rewards, endings = [], [], [], [], []
    if blind := why_it_cannot_draw(stage):
        log.warning(f"The critic is shown without the game, which cannot draw itself: {blind}")
    for _ in range(most_steps):
        forecasts.append(policy.value_distribution(observation, memory))
        moments.append(Moment(stage.mark(), memory))
        if not blind:
            pictures.append(Picture.of(np.asarray(stage.picture())))
        action, memory = policy.step(observation, memory)
        observation, reward, terminated, game_over = stage.step(action)
        rewards.append(reward)
        endings.append(terminated)
        if game_over:
            break
    rest = policy.value_distribution(observation, memory).sample(1, draws)
    return Game(
        GaussianMixture(*map(torch.stack, zip(*forecasts, strict=True))),
        _returns(rewards, endings, rest, policy.settings),
        np.cumsum([0, *rewards]),
        pictures,
        moments,
        finished=game_over,
    )


def _returns(rewards: list[float], endings: list[bool], rest: Tensor, settings: Settings) -> Tensor:
    """`rest` stands for what would have followed a game that was cut short."""
    terminated, nothing = torch.tensor(endings).unsqueeze(1), torch.zeros(len(endings), 1)
    paid = (
        torch.tensor(trained_rewards(rewards, clipped=settings.clip_rewards)).float().unsqueeze(1)
    )
    transitions = Transitions.from_flags(paid, terminated, nothing.bool(), settings.gamma, lam=1.0)
    return gae(transitions, nothing, torch.cat([nothing[1:], rest.unsqueeze(1)])).squeeze(1)
