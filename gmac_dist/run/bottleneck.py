"""Names what limits a run's speed, from its time breakdown."""

from collections.abc import Mapping
from typing import NamedTuple

Breakdown = Mapping[str, Mapping[str, float]]
"""Seconds by role (learner, workers) and by phase."""

_CAUSES = {
    ("learner", "learning"): (
        "the learner",
        "More workers gain little. Use a GPU, fewer --epochs, or --send gradients.",
    ),
    ("learner", "transfer"): (
        "transfer",
        "Send fewer, larger messages: raise --rollout or --envs, or use fewer workers, or none.",
    ),
    ("workers", "emulation"): ("the environment", "Add workers and cores."),
    ("workers", "inference"): (
        "inference",
        "Give each worker more environments with --envs, add workers, or use --worker-device cuda.",
    ),
    ("workers", "search"): ("the workers' games", "Add workers, or lower --simulations."),
    ("workers", "learning"): (
        "the workers' backward pass",
        "Add workers, use --worker-device cuda, or --send rollouts to a GPU learner.",
    ),
    ("workers", "transfer"): (
        "transfer",
        "Send fewer, larger messages: raise --rollout, --envs or --minibatch.",
    ),
    ("workers", "delay"): ("the injected delay", "Under --schedule async nobody waits for it."),
}


class Bottleneck(NamedTuple):
    name: str
    share: float  # Of the wall clock.
    advice: str

    @property
    def sentence(self) -> str:
        return f"The bottleneck is {self.name}, which fills {self.share:.0%} of the time."


def find_bottleneck(breakdown: Breakdown) -> Bottleneck | None:
    """The work that fills most of the wall clock. None if the run never got past warm-up."""
    if not all(breakdown.values()):
        return None
    shares = {
        (role, phase): breakdown[role].get(phase, 0) / sum(breakdown[role].values())
        for role, phase in _CAUSES
    }
    role, phase = max(shares, key=shares.__getitem__)
    name, advice = _CAUSES[role, phase]
    return Bottleneck(name, shares[role, phase], advice)
