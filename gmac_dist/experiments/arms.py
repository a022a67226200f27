"""The arms of a study: what `--vary` asks for, resolved into complete settings."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from gmac_dist.config import Request, Settings
from gmac_dist.config.presets import Values
from gmac_dist.driver.jobs import job_for
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError

MOST_RUNS = 10_000
_FIXED = {
    "env": "name several environments instead",
    "seed": "use --seeds instead",
    "out": "each run gets a folder of its own",
    "address": "a study runs on one cluster",
}


def parse_arms(common: Values, vary: Sequence[str]) -> list[Values]:
    """Every combination of the `KEY=A,B` lists, with each value as the settings read it."""
    choices: dict[str, list[Any]] = {}
    for text in vary:
        key, _, listed = text.partition("=")
        name = key.strip().removeprefix("--").replace("-", "_")
        if not (words := [word.strip() for word in listed.split(",") if word.strip()]):
            raise RefusedError(f"--vary takes KEY=A,B, such as algo=a3c,a2c, not {text!r}.")
        if name in _FIXED or name in choices:
            raise RefusedError(f"Cannot vary {name}: {_FIXED.get(name, 'it is varied twice')}.")
        choices[name] = [Request.parse(common | {name: word}).as_values()[name] for word in words]
        if len(set(map(str, choices[name]))) < len(words):
            raise RefusedError(f"--vary {text} lists a value twice.")
    if (count := math.prod(map(len, choices.values()))) > MOST_RUNS:
        raise RefusedError(f"That is {count:,} arms, and a study holds at most {MOST_RUNS:,} runs.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def resolve_arm(
    common: Values, arm: Values, arms: Sequence[Values], task: Task, device: str
) -> Settings:
    """Where the schedule is varied, nothing else follows it: not even the steps per update."""
    values = common | arm
    try:
        if "schedule" in arm and any(other["schedule"] != "sync" for other in arms):
            # Pipelined has sync's batch and async's limits, so its defaults suit all three.
            neutral = Request.parse(values | {"schedule": "pipelined", "max_staleness": None})
            shared = job_for(neutral, task, device).settings.model_dump()
            values |= {k: v for k, v in shared.items() if k not in ("schedule", "max_staleness")}
        return job_for(Request.parse(values), task, device).settings
    except RefusedError as error:
        raise RefusedError(f"{label(arm)}: {error}" if arm else str(error)) from None


def label(arm: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in arm.items()) or "defaults"


def shown(value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, list | tuple):
        return "+".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def folder_name(text: str) -> str:
    """Safe as one part of a path, and different for different texts."""
    text = text.replace(", ", ",")
    safe = re.sub(r"[^\w=,.+-]|^\W", "_", text)[:100]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
