"""The policy's real returns from a state, found by playing on from it many times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.policy import Policy
from gmac_dist.envs.stage import Stage
from gmac_dist.inspection.game import Moment
from gmac_dist.rl.calibration import horizon
from gmac_dist.rl.returns import trained_rewards


class Probe(NamedTuple):
    step: int
    returns: Tensor  # [N]


def real_returns(
    policy: Policy, stages: Sequence[Stage], moment: Moment, count: int, draws: torch.Generator
) -> Tensor:  # [count]
    rounds = (stages[: count - done] for done in range(0, count, len(stages)))
    return torch.cat([_play_on(policy, some, moment, draws) for some in rounds])


def _play_on(
    policy: Policy, stages: Sequence[Stage], moment: Moment, draws: torch.Generator
) -> Tensor:
    """Past a time limit or the horizon, a draw from the critic stands for the rest."""
    settings, seeds = (
        policy.settings,
        torch.randint(2**31, (len(stages),), generator=draws).tolist(),
    )
    seen = [stage.return_to(moment.mark, seed) for stage, seed in zip(stages, seeds, strict=True)]
    earned, discounts = np.zeros(len(stages)), np.ones(len(stages))
    playing, memories = list(range(len(stages))), moment.memory.repeat(len(stages), 1)
    for _ in range(horizon(settings.gamma)):
        batch = policy.spaces.stack([seen[row] for row in playing])
        actions, memories[playing] = policy.step(batch, memories[playing])
        for row, action in zip(list(playing), policy.spaces.each(actions), strict=True):
            seen[row], reward, terminated, game_over = stages[row].step(action)
            earned[row] += discounts[row] * trained_rewards(reward, clipped=settings.clip_rewards)
            discounts[row] *= 0 if terminated else settings.gamma
            if terminated or game_over:
                playing.remove(row)
        if not playing:
            break
    rest = (
        policy.value_distribution(policy.spaces.stack(seen), memories).sample(1, draws).squeeze(1)
    )
    return torch.tensor(earned + discounts * rest.numpy(), dtype=torch.float32)
