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
from gmac_dist.envs.stage import Stage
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


@dataclass(frozen=True)
class Game:
    forecasts: GaussianMixture  # [T, K]
    returns: Tensor  # [T], under the reward and the discount of training
    scores: np.ndarray  # [T + 1], raw, before each step and after the last
    pictures: list[Picture]  # Empty if the environment cannot draw.
    marks: list[Any]
    finished: bool

    def __len__(self) -> int:
        return len(self.returns)


def play(policy: Policy, stage: Stage, seed: int, most_steps: int, draws: torch.Generator) -> Game:
    observation = stage.reset(seed)
    forecasts, pictures, marks, rewards, endings = [], [], [], [], []
    drawing = _can_draw(stage)
    for _ in range(most_steps):
        forecasts.append(policy.value_distribution(observation))
        marks.append(stage.mark())
        if drawing:
            pictures.append(Picture.of(np.asarray(stage.picture())))
        observation, reward, terminated, game_over = stage.step(policy.act(observation))
        rewards.append(reward)
        endings.append(terminated)
        if game_over:
            break
    rest = policy.value_distribution(observation).sample(1, draws)
    return Game(
        GaussianMixture(*map(torch.stack, zip(*forecasts, strict=True))),
        _returns(rewards, endings, rest, policy.settings),
        np.cumsum([0, *rewards]),
        pictures,
        marks,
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


def _can_draw(stage: Stage) -> bool:
    try:
        if stage.picture() is not None:
            return True
        reason = "its render_mode is not rgb_array"
    except Exception as error:  # Each simulator has its own for a missing display or library.
        reason = str(error)
    log.warning(f"The critic is shown without the game, which cannot draw itself: {reason}")
    return False
