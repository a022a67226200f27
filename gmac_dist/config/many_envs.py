"""How the number of environments follows the cores, and the batch follows the environments."""

import math

from gmac_dist.config.settings import Settings, Values

ENVS_PER_CORE = 4  # With fewer, a core's time goes to overhead.
_MOST_ENVS = 2048
_LEAST_STEPS_PER_ENV = 2000  # A short run with more environments would make too few updates.
_LEAST_ROLLOUT = 8  # With 4, Pong learnt far more slowly.
_MOST_LR_GAIN = 3.0
_UPDATES_PER_ROUND = 8  # For A3C, which would otherwise get staler with every worker.
_MOST_ENVS_WITHOUT_EVALUATION = 64  # With more, training episodes end too late to show progress.
_EVAL_SHARE = 0.2


def envs_for(cores: int, usual: int, steps: int) -> int:
    """A multiple of the algorithm's `usual` number."""
    wanted = min(ENVS_PER_CORE * cores, _MOST_ENVS, steps // _LEAST_STEPS_PER_ENV)
    return usual * max(1, math.ceil(wanted / usual - 0.5))


def sized_for(envs: int, defaults: Values, *, shorten: bool) -> Values:
    """What replaces the algorithm's `defaults` when a run has more environments than they have.

    The rollout shortens first, to keep the batch. Once the batch grows, the minibatch grows with
    its fourth root, and the learning rate with the square root of the samples per step.
    """
    usual = {name: field.default for name, field in Settings.model_fields.items()} | defaults
    if envs <= usual["envs"]:
        return {}
    rollout, batch = usual["rollout"], usual["envs"] * usual["rollout"]
    if shorten:
        shortest = min(rollout, max(_LEAST_ROLLOUT, rollout // 4))
        rollout = max(shortest, math.ceil(batch / envs))
    sized: Values = {"rollout": rollout}
    growth = envs * rollout / batch
    if usual["batch"] == "chunk":
        sized["batch"] = max(batch // 2, envs * rollout // _UPDATES_PER_ROUND)
        growth = sized["batch"] / (batch // 2)
    elif usual["minibatch"]:
        growth = 2 ** math.floor(math.log2(growth) / 4)  # Powers of two divide a batch evenly.
        sized["minibatch"] = usual["minibatch"] * growth
    sized["lr"] = float(f"{usual['lr'] * min(math.sqrt(growth), _MOST_LR_GAIN):.3g}")
    return sized | ({"eval_share": _EVAL_SHARE} if envs > _MOST_ENVS_WITHOUT_EVALUATION else {})
