"""The arms of a study: what `--vary` asks for, resolved into complete settings."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from gmac_dist.agent.own import OwnParts
from gmac_dist.config import Request, Settings
from gmac_dist.config.consent import ROLES
from gmac_dist.config.names import is_code, load_code, split_list
from gmac_dist.config.presets import Values
from gmac_dist.driver.jobs import settings_for
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError

Vary = Sequence[str] | Mapping[str, Iterable[Any]]
"""As `KEY=A,B` texts, or as lists by key."""

MOST_RUNS = 10_000
_FIXED = {
    "env": "name several environments instead",
    "seed": "use --seeds instead",
    "out": "each run gets a folder of its own",
    "address": "a study runs on one cluster",
}


def parse_arms(common: Values, vary: Vary) -> list[Values]:
    """Every combination of the lists, with each value as the settings read it."""
    axes: list[list[Values]] = []
    varied: list[str] = []
    for key, listed in vary.items() if isinstance(vary, Mapping) else map(_key_and_values, vary):
        names = [name.strip().removeprefix("--").replace("-", "_") for name in key.split("+")]
        for name in names:
            if name in _FIXED or name in varied:
                raise RefusedError(f"Cannot vary {name}: {_FIXED.get(name, 'it is varied twice')}.")
            varied.append(name)
        axes.append(_parse_axis(common, names, listed))
    if (count := math.prod(map(len, axes))) > MOST_RUNS:
        raise RefusedError(f"That is {count:,} arms, and a study holds at most {MOST_RUNS:,} runs.")
    return [{k: v for part in parts for k, v in part.items()} for parts in product(*axes)]


def _parse_axis(common: Values, names: list[str], listed: Any) -> list[Values]:
    """Settings that are varied together take their values as A+B, or as tuples."""
    key = "+".join(names)
    if isinstance(listed, str) or not isinstance(listed, Iterable) or not (items := list(listed)):
        raise RefusedError(f"To vary {key}, give a list of values, not {listed!r}.")
    axis = []
    for item in items:
        values = [item] if len(names) == 1 else item.split("+") if isinstance(item, str) else item
        if not isinstance(values, list | tuple) or len(values) != len(names):
            raise RefusedError(f"To vary {key}, give {len(names)} values at once, not {item!r}.")
        spelt = {n: "none" if v is None else v for n, v in zip(names, values, strict=True)}
        parsed = Request.parse(common | spelt).as_values()
        axis.append({name: parsed[name] for name in names})
    if len(set(map(str, axis))) < len(axis):
        raise RefusedError(f"Varying {key} lists a value twice.")
    for name in set(names) & set(ROLES):
        if re.search(r"'<\w+>'", str([arm[name] for arm in axis])):
            raise RefusedError(f"To vary {name}, define each in a module, so that it has a name.")
    return axis


def require_own_parts(request: Request, arms: Sequence[Values]) -> None:
    """Trials run whatever they are told, so consent and misspelt names are dealt with here."""
    for role in OwnParts._fields:
        if is_code(name := request.given.get(role, "")) and role not in arms[0]:
            request.consent.load(role, name)
        for name in filter(is_code, {arm.get(role) or "" for arm in arms}):
            load_code(name)


def _key_and_values(text: str) -> tuple[str, list[str]]:
    key, _, listed = text.partition("=")
    if not (words := split_list(listed)):
        raise RefusedError(f"--vary takes KEY=A,B, such as algo=a3c,a2c, not {text!r}.")
    return key, words


def resolve_arm(
    common: Values, arm: Values, arms: Sequence[Values], task: Task, device: str
) -> Settings:
    """Where the schedule is varied, nothing else follows it: not even the steps per update."""
    values = common | arm
    try:
        if "schedule" in arm and any(other["schedule"] != "sync" for other in arms):
            # Pipelined has sync's batch and async's limits, so its defaults suit all three.
            neutral = Request.parse(values | {"schedule": "pipelined", "max_staleness": None})
            shared = settings_for(neutral, task, device).model_dump()
            values |= {k: v for k, v in shared.items() if k not in ("schedule", "max_staleness")}
        return settings_for(Request.parse(values), task, device)
    except RefusedError as error:
        raise RefusedError(f"{label(arm)}: {error}" if arm else str(error)) from None


def label(arm: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in arm.items()) or "defaults"


def shown(value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, list | tuple):
        return "+".join(map(shown, value)) or "none"
    if isinstance(value, dict):
        return " ".join(f"{key}={item!r}" for key, item in value.items()) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def folder_name(text: str) -> str:
    """Safe as one part of a path, and different for different texts."""
    text = text.replace(", ", ",")
    safe = re.sub(r"[^\w=,.+-]|^\W", "_", text)[:100]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
