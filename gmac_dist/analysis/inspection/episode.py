"""Plays one episode, and keeps what the critic expected at every step."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lz4 import block
from torch import Tensor

from gmac_dist.config import Settings
from gmac_dist.envs.task import SingleEnv, why_it_cannot_draw
from gmac_dist.networks.policy import Policy
from gmac_dist.rl.calibration import horizon
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.returns import Transitions, gae, trained_rewards

log = logging.getLogger(__name__)


class Picture(NamedTuple):
    """A rendered frame. It is compressed, since a whole episode's would take gigabytes."""

    shape: tuple[int, ...]
    content: bytes

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Picture":
        return cls(pixels.shape, block.compress(pixels.astype(np.uint8).tobytes()))

    def pixels(self) -> np.ndarray:
        return np.frombuffer(block.decompress(self.content), np.uint8).reshape(self.shape)


class SavedState(NamedTuple):
    mark: Any  # The environment's state.
    lstm_state: Tensor  # The policy's state.


@dataclass(frozen=True)
class InspectedEpisode:
    forecasts: GaussianMixture  # [T, K]
    returns: Tensor  # [T], under the reward and the discount of training
    scores: np.ndarray  # [T + 1], raw, before each step and after the last
    pictures: list[Picture]  # Empty if the environment cannot draw.
    saved_states: list[SavedState]
    finished: bool

    def __len__(self) -> int:
        return len(self.returns)


def play(
    policy: Policy, env: SingleEnv, seed: int, most_steps: int, draws: torch.Generator
) -> InspectedEpisode:
    observation, lstm_state = env.reset(seed), torch.zeros(policy.model.lstm_state_size)
    forecasts, pictures, saved_states, rewards, endings = [], [], [], [], []
    if blind := why_it_cannot_draw(env):
        log.warning(
            f"The critic is shown without the environment, which cannot draw itself: {blind}"
        )
    for _ in range(most_steps):
        mask = env.action_mask
        forecasts.append(policy.value_distribution(observation, lstm_state, action_mask=mask))
        saved_states.append(SavedState(env.mark(), lstm_state))
        if not blind:
            pictures.append(Picture.of(np.asarray(env.picture())))
        action, lstm_state = policy.step(observation, lstm_state, action_mask=mask)
        observation, reward, terminated, episode_over = env.step(action)
        rewards.append(reward)
        endings.append(terminated)
        if episode_over:
            break
    last = policy.value_distribution(observation, lstm_state, action_mask=env.action_mask)
    return InspectedEpisode(
        GaussianMixture(*map(torch.stack, zip(*forecasts, strict=True))),
        _returns(rewards, endings, last.sample(1, draws), policy.settings),
        np.cumsum([0, *rewards]),
        pictures,
        saved_states,
        finished=episode_over,
    )


def _returns(rewards: list[float], endings: list[bool], rest: Tensor, settings: Settings) -> Tensor:
    """`rest` stands for what would have followed an episode that was cut short."""
    terminated, nothing = torch.tensor(endings).unsqueeze(1), torch.zeros(len(endings), 1)
    paid = (
        torch.tensor(trained_rewards(rewards, clipped=settings.clip_rewards)).float().unsqueeze(1)
    )
    transitions = Transitions.from_flags(paid, terminated, nothing.bool(), settings.gamma, lam=1.0)
    return gae(transitions, nothing, torch.cat([nothing[1:], rest.unsqueeze(1)])).squeeze(1)


class Probe(NamedTuple):
    step: int
    returns: Tensor  # [N]


def real_returns(
    policy: Policy,
    envs: Sequence[SingleEnv],
    saved: SavedState,
    count: int,
    draws: torch.Generator,
) -> Tensor:  # [count]
    rounds = (envs[: count - done] for done in range(0, count, len(envs)))
    return torch.cat([_play_on(policy, some, saved, draws) for some in rounds])


def _play_on(
    policy: Policy, envs: Sequence[SingleEnv], saved: SavedState, draws: torch.Generator
) -> Tensor:
    """Samples returns from a saved state. Past a time limit or the horizon, it bootstraps."""
    settings = policy.settings
    seeds = torch.randint(2**31, (len(envs),), generator=draws).tolist()
    seen = [env.return_to(saved.mark, seed) for env, seed in zip(envs, seeds, strict=True)]
    earned, discounts = np.zeros(len(envs)), np.ones(len(envs))
    playing = list(range(len(envs)))
    lstm_states = saved.lstm_state.repeat(len(envs), 1)
    for _ in range(horizon(settings.gamma)):
        batch = policy.spaces.stack([seen[row] for row in playing])
        masks = _masks(policy, [envs[row] for row in playing])
        actions, lstm_states[playing] = policy.step(batch, lstm_states[playing], action_mask=masks)
        for row, action in zip(list(playing), policy.spaces.actions.each(actions), strict=True):
            seen[row], reward, terminated, episode_over = envs[row].step(action)
            earned[row] += discounts[row] * trained_rewards(reward, clipped=settings.clip_rewards)
            discounts[row] *= 0 if terminated else settings.gamma
            if terminated or episode_over:
                playing.remove(row)
        if not playing:
            break
    batch, masks = policy.spaces.stack(seen), _masks(policy, envs)
    rest = policy.value_distribution(batch, lstm_states, action_mask=masks).sample(1, draws)
    return torch.tensor(earned + discounts * rest.squeeze(1).numpy(), dtype=torch.float32)


def _masks(policy: Policy, envs: Sequence[SingleEnv]) -> list[Any] | None:
    return [env.action_mask for env in envs] if policy.spaces.masks else None
