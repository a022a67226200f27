"""Scalar return estimators, and the form in which every estimator sees episode ends."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Transitions(NamedTuple):
    rewards: Tensor  # [T, B]
    discounts: Tensor  # [T, B], zero where the episode terminated
    traces: Tensor  # [T, B], lambda, or zero where the next row is not this episode's next step
    ratios: Tensor | None = None  # [T, B], V-trace's min(1, pi / mu); None if on-policy

    @classmethod
    def from_flags(
        cls, rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, lam: float
    ) -> Self:
        """A termination stops the return; a time limit, like the rollout's end, bootstraps it."""
        traces = lam * (~(terminated | truncated)).to(rewards.dtype)
        traces[-1].zero_()
        return cls(rewards, gamma * (~terminated).to(rewards.dtype), traces)


def look_ahead(transitions: Transitions, steps: int) -> tuple[Transitions, Tensor]:
    """Transitions that each span `steps` steps, or as many as their episode and rollout have left.

    One-step estimates on them are n-step estimates. Also gives the row [T, B] of each one's last
    step, whose next state is now its own.
    """
    rewards, discounts, traces, _ = transitions
    length, goes_on = len(rewards), traces > 0
    own = torch.arange(length, device=rewards.device).unsqueeze(-1).expand_as(rewards)
    earned, left, last = rewards, discounts, own
    for _ in range(min(steps, length) - 1):
        earned = torch.where(goes_on, rewards + discounts * earned.roll(-1, 0), rewards)
        left = torch.where(goes_on, discounts * left.roll(-1, 0), discounts)
        last = torch.where(goes_on, last.roll(-1, 0), own)
    return Transitions(earned, left, torch.zeros_like(traces)), last


def gae(
    transitions: Transitions,
    values: Tensor,  # [T, B]
    next_values: Tensor,  # [T, B], of the state each step led to, before any reset
) -> Tensor:  # [T, B]
    """Generalised advantage estimates (Schulman et al. 2016), of shape `[T, B]`.

    The arguments are the fields of `Trajectories` with the same names. Adding `values` to the
    result gives the TD(lambda) return, which for lambda = 1 is the n-step return. If the
    transitions have importance ratios, that sum is the V-trace target (Espeholt et al. 2018).
    """
    rewards, discounts, traces, ratios = transitions
    advantages = rewards + discounts * next_values - values
    carried = discounts * traces
    if ratios is not None:
        advantages, carried = ratios * advantages, ratios * carried
    for t in reversed(range(len(rewards) - 1)):
        advantages[t].addcmul_(carried[t], advantages[t + 1])
    return advantages


def explained_variance(errors: Tensor, returns: Tensor) -> Tensor:
    """1 for a perfect critic, 0 for a constant one."""
    spread = returns.var(correction=0)
    return (1 - errors.var(correction=0) / spread).nan_to_num(0, 0, 0)


def trained_rewards(rewards: ArrayLike, *, clipped: bool) -> np.ndarray:
    """Raw rewards as a return counts them."""
    return np.sign(np.asarray(rewards)) if clipped else np.asarray(rewards)


def log_ratio(log_probs: Tensor, old_log_probs: Tensor) -> Tensor:
    """The log of the probability ratio, clamped so that its exponential stays finite."""
    return (log_probs - old_log_probs).clamp(-20, 20)
