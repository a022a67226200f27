"""Default learning settings, by preset, kind of observation and algorithm."""

from typing import Any

from gmac_dist.config.registry import ALGOS

Values = dict[str, Any]

_ALGOS: dict[str, Values] = {
    "ppo": {"normalize_advantages": True},
    "a2c": {},
    "a3c": {"schedule": "async", "send": "gradients"},
    "impala": {"schedule": "async"},
    "trpo": {"torsos": "separate"},
    "reinforce": {"critic_target": "monte-carlo"},
    "actor-critic": {"critic_target": "td"},
}

_IMAGES: Values = {"network": "gmac", "steps": 10_000_000, "lam": 0.9}
_ATARI: Values = {"clip_rewards": True, "normalize_rewards": False}
_VECTORS: Values = {"network": "mlp", "entropy_weight": 0.0}

_VECTOR_ALGOS: dict[str, Values] = {
    "ppo": {"envs": 32, "rollout": 64, "minibatch": 256, "epochs": 6, "lr": 1e-3},
    "a2c": {"envs": 32, "rollout": 16, "lr": 2e-3},
    "a3c": {"envs": 32, "rollout": 16, "lr": 1e-3},
    "impala": {"envs": 32, "rollout": 16, "lr": 2e-3},
    "trpo": {"epochs": 3},
    "reinforce": {"envs": 8, "lr": 2e-3},
    "actor-critic": {"envs": 32, "lr": 5e-4, "entropy_weight": 0.02},
}
# Standardised advantages blow up the noise of the first updates, and the policy stops exploring.
# Raw ones are about a fifth of that size, so the critic's weight and the entropy's are lower too.
_IMAGE_PPO: Values = {
    "minibatch": 256,
    "epochs": 2,
    "optimizer": "muon",
    "lr": 1e-3,
    "lam": 0.95,
    "normalize_advantages": False,
    "value_weight": 0.2,
    "entropy_weight": 0.005,
    "critic_gain": 0.1,
}
_IMAGE_LADDER: dict[str, Values] = {
    "trpo": {"optimizer": "adam", "lr": 5e-4, "normalize_advantages": True, "damping": 0.01},
    "reinforce": {"envs": 8, "rollout": 32},
    "actor-critic": {"lr": 2.5e-4},
}
_IMAGE_ALGOS: dict[str, dict[str, Values]] = {
    "cpu": {
        "ppo": _IMAGE_PPO | {"envs": 32, "rollout": 32},
        "a2c": {"envs": 32, "rollout": 8, "lr": 7e-4},
        "a3c": {"envs": 32, "rollout": 8, "lr": 5e-4},
        "impala": {"envs": 32, "rollout": 8, "lr": 7e-4},
    },
    "gpu": {
        "ppo": _IMAGE_PPO | {"envs": 64, "rollout": 16},
        "a2c": {"envs": 64, "rollout": 8, "lr": 7e-4},
        "a3c": {"envs": 64, "rollout": 8, "lr": 5e-4},
        "impala": {"envs": 64, "rollout": 8, "lr": 7e-4},
    },
}

_PAPER: Values = {
    "network": "gmac",
    "steps": 50_000_000,
    "particles": 128,
    "critic_spread": 0.0,
    "lr_schedule": "constant",
    "envs": 64,
}
_PAPER_IMAGES: Values = {
    "rollout": 128,
    "minibatch": 512,
    "epochs": 4,
    "lr": 2.5e-4,
    "clip": 0.1,
    "value_clip": 0.1,
    "normalize_observations": False,
}
_PAPER_VECTORS: Values = {
    "rollout": 512,
    "minibatch": 2048,
    "epochs": 10,
    "lr": 1e-4,
    "value_clip": 0.2,
    "entropy_weight": 0.001,
}
# The GMAC paper has no A2C or A3C, so these follow their own publications; impala takes A2C's.
_PAPER_A2C: Values = {
    "envs": 16,
    "rollout": 5,
    "minibatch": None,
    "epochs": 1,
    "optimizer": "rmsprop",
    "lr": 7e-4,
    "lr_schedule": "linear",
    "lam": 1.0,
    "entropy_weight": 0.01,
    "value_weight": 1.0,
    "value_clip": None,
}
_PAPER_ALGOS: dict[str, Values] = {
    "ppo": {},
    "a2c": _PAPER_A2C,
    "impala": _PAPER_A2C,
    # A3C sums its loss over five steps; these are its epsilon and clip for a mean loss.
    "a3c": _PAPER_A2C | {"value_weight": 0.5, "optimizer_eps": 0.1 / 25, "max_grad_norm": 40 / 5},
}
# As in OpenAI's baselines.
_PAPER_TRPO: Values = {"envs": 8, "minibatch": 64, "value_clip": None, "entropy_weight": 0.0}
_PAPER_TRPO_VECTORS: Values = {"rollout": 128, "lam": 0.98, "epochs": 5, "lr": 1e-3}
_PAPER_TRPO_IMAGES: Values = {
    "rollout": 64,
    "target_kl": 0.001,
    "damping": 0.001,
    "gamma": 0.98,
    "lam": 1.0,
    "epochs": 3,
    "lr": 1e-4,
}


def preset_values(preset: str, algo: str, *, images: bool, atari: bool) -> Values:
    """What the preset changes from the defaults of `Settings`."""
    names = ALGOS[algo].family, algo

    def own(table: dict[str, Values]) -> list[Values]:
        return [table.get(name, {}) for name in names]

    if preset == "paper":
        trpo = _PAPER_TRPO | (_PAPER_TRPO_IMAGES if images else _PAPER_TRPO_VECTORS)
        layers = [_PAPER, _PAPER_IMAGES if images else _PAPER_VECTORS]
        layers += own(_PAPER_ALGOS | {"trpo": trpo})
    elif images:
        layers = [_IMAGES, *own(_IMAGE_ALGOS[preset] | _IMAGE_LADDER)]
    else:
        layers = [_VECTORS, *own(_VECTOR_ALGOS)]
    layers = [*own(_ALGOS), *layers, _ATARI if atari else {}, {"preset": preset}]
    return {name: value for layer in layers for name, value in layer.items()}
