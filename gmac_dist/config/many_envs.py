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


def sized_for(envs: int, defaults: Values, target: str, given_rollout: int | None) -> Values:
    """What replaces the algorithm's `defaults` when a run has more environments than they have.

    The rollout shortens first, to keep the batch. A larger batch is split into more minibatches,
    since learning needs about as many optimiser steps as before. `target` is the critic's.
    """
    usual = {name: field.default for name, field in Settings.model_fields.items()} | defaults
    if envs <= usual["envs"]:
        return {}
    sized: Values = {"eval_share": _EVAL_SHARE} if envs > _MOST_ENVS_WITHOUT_EVALUATION else {}
    if target == "monte-carlo":  # Its batch is whole episodes, of any length.
        return sized
    rollout, batch = usual["rollout"], usual["envs"] * usual["rollout"]
    if target == "lambda":
        shortest = min(rollout, max(_LEAST_ROLLOUT, rollout // 4))
        rollout = sized["rollout"] = max(shortest, math.ceil(batch / envs))
    if usual["batch"] == "chunk":
        sized["batch"] = max(batch // 2, envs * (given_rollout or rollout) // _UPDATES_PER_ROUND)
        gain = sized["batch"] / (batch // 2)
    else:
        # Powers of two divide a batch evenly.
        gain = 2 ** math.floor(math.log2(envs * rollout / batch) / 4)
        if envs * rollout >= 2 * batch:
            sized["minibatch"] = (usual["minibatch"] or batch) * gain
            sized["clip"] = usual["clip"] * gain  # The policy has fewer batches in which to move.
    return sized | {"lr": float(f"{usual['lr'] * min(math.sqrt(gain), _MOST_LR_GAIN):.3g}")}
