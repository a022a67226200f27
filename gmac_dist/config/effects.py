"""Settings that only some methods read. One that is given and would be ignored is refused."""

from collections.abc import Callable, Container
from typing import NamedTuple

from gmac_dist.config.names import is_code
from gmac_dist.config.settings import Resources, Settings

_Test = Callable[[Settings], bool]


class Traits(NamedTuple):
    """What an environment has, as far as settings depend on it."""

    images: bool
    atari: bool
    continuous_actions: bool
    info: bool


def _critics(*names: str) -> _Test:
    return lambda settings: settings.critic in names or is_code(settings.critic)


def _descends(settings: Settings) -> bool:
    return settings.algo != "trpo" or settings.has_critic


_OF_ONE_ALGORITHM = {"clip": "ppo", "decoupled_clip": "ppo", "target_kl": "trpo", "damping": "trpo"}
_NEEDS: list[tuple[str, str, _Test]] = [
    ("value_clip", "--critic scalar", _critics("scalar")),
    ("components particles min_variance critic_spread", "--critic gmac", _critics("gmac")),
    ("quantiles", "--critic iqac or iqac-e", _critics("iqac", "iqac-e")),
    ("value_weight critic_gain", "a critic", lambda s: s.has_critic),
    ("eval_episodes", "--eval-every or --eval-share", lambda s: s.evaluates),
    ("lam", "--critic-target lambda", lambda s: s.critic_target == "lambda"),
    ("n_step", "--critic-target n-step", lambda s: s.critic_target == "n-step"),
    ("max_staleness", "--schedule async", lambda s: s.schedule == "async" or not s.max_staleness),
    (
        "decoupled_clip",
        "rollouts that can be stale, and so another --schedule than sync",
        lambda s: s.schedule != "sync" and s.send == "rollouts",
    ),
    (
        "lr lr_schedule optimizer optimizer_eps max_grad_norm epochs minibatch",
        "a critic, as trpo's policy takes steps of its own",
        _descends,
    ),
]


def without_effect(
    settings: Settings, resources: Resources, reads: Container[str], traits: Traits
) -> dict[str, str]:
    """The settings that would have no effect, each with what it needs. Unset ones are left out."""
    needs = {n: need for names, need, holds in _NEEDS if not holds(settings) for n in names.split()}
    if not is_code(settings.algo):  # The user's own may read any.
        needs |= {n: f"--algo {algo}" for n, algo in _OF_ONE_ALGORITHM.items() if n not in reads}
    if not traits.atari:
        needs["terminal_on_life_loss"] = "an Atari game"
    if not traits.continuous_actions:
        needs["action_std"] = "continuous actions"
    if settings.info_keys and not traits.info:
        needs["info_keys"] = "an info, which the Atari emulator does not give"
    if not resources.straggler_delay:
        needs["stragglers"] = "--straggler-delay"
    if resources.workers == 0:
        needs["learner_cpus"] = "workers. Without them, --cpus-per-worker gives the cores"
        if resources.worker_device not in ("auto", resources.device):
            needs["worker_device"] = "workers. Without them, --device says where all runs"
    convolutional = traits.images and settings.network != "mlp" and not is_code(settings.network)
    if resources.precision == "bfloat16" and not convolutional:
        needs["precision"] = "one of the built-in convolutional networks"
    values = settings.model_dump() | resources.model_dump()
    return {
        n: need for n, need in needs.items() if values[n] is not None and values[n] is not False
    }


def refusal(name: str, need: str) -> str:
    return f"--{name.replace('_', '-')} would have no effect, as it needs {need}."
