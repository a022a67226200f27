"""The arms of a study: what `--vary` asks for, resolved into complete settings."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from gmac_dist.algorithms.train import ignored_settings, settings_for
from gmac_dist.config import Request, Settings
from gmac_dist.config.consent import Consent
from gmac_dist.config.names import is_code, split_list
from gmac_dist.config.settings import Values
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.networks.own import OwnParts

Vary = Sequence[str] | Mapping[str, Iterable[Any]]
"""Either `KEY=A,B` strings, or a mapping from each key to a list of values."""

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
        parsed |= parsed.get("algo_settings", {})
        axis.append({name: parsed[name] for name in names})
    if len(set(map(str, axis))) < len(axis):
        raise RefusedError(f"Varying {key} lists a value twice.")
    if any(name.startswith("<") for arm in axis for name in arm.get("wrappers", ())):
        raise RefusedError("To vary wrappers, define each in a module, so that it has a name.")
    return axis


def require_own_parts(request: Request, arms: Sequence[Values]) -> None:
    """Checks consent and names up front, because a trial runs whatever code it is given."""
    for role in (*OwnParts._fields, "algo"):
        if is_code(name := request.given.get(role, "")) and role not in arms[0]:
            request.consent.load(role, name)
        for name in filter(is_code, {arm.get(role) or "" for arm in arms}):
            Consent.of({role: name}).load(role, name)


def require_effects(request: Request, runs: Sequence[tuple[Values, Values, Task]]) -> None:
    """A common setting must matter in some run, and a varied one must make its arms differ.

    `runs` hold an arm, its resolved settings, and its task.
    """
    reasons, seen = [], dict[str, Values]()
    for arm, values, task in runs:
        resolved = replace(Request.parse(values), chosen=request.chosen.union(arm))
        asked = {name: v for name, v in (request.given | arm).items() if name == "batch"}
        given = {
            n: v for n, v in resolved.given.items() if n != "rollout" or n in request.given | arm
        }
        settings = Settings(**resolved.given)
        reasons.append(ignored_settings(replace(resolved, given=given | asked), settings, task))
        essence = str([task.name, {name: v for name, v in arm.items() if name not in reasons[-1]}])
        if (twin := seen.setdefault(essence, arm)) != arm:
            name = next(name for name in arm if arm[name] != twin[name])
            raise RefusedError(
                f"The arms {label(twin)} and {label(arm)} would be the same: "
                f"{reasons[-1].get(name, '')} To vary settings in pairs, join them with +."
            )
    for name, reason in reasons[0].items():
        if all(name in others for others in reasons):
            raise RefusedError(reason)


def _key_and_values(text: str) -> tuple[str, list[str]]:
    key, _, listed = text.partition("=")
    if not (words := split_list(listed)):
        raise RefusedError(f"--vary takes KEY=A,B, such as algo=a3c,a2c, not {text!r}.")
    return key, words


def resolve_arm(
    common: Values, arm: Values, arms: Sequence[Values], task: Task, device: str
) -> Settings:
    """If the schedule is varied, all other settings stay equal, even the steps per update."""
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
    """The value as a user would type it."""
    if isinstance(value, list | tuple):
        return "+".join(map(shown, value)) or "none"
    if isinstance(value, dict):
        return " ".join(f"{key}={item!r}" for key, item in value.items()) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def folder_name(text: str) -> str:
    """A name that is safe as one part of a path, and that differs for different texts."""
    text = text.replace(", ", ",")
    safe = re.sub(r"[^\w=,.+-]|^\W", "_", text)[:100]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
