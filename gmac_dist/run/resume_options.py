"""What resuming a run needs: the machine settings that it keeps, and the command to type."""

import shlex
from pathlib import Path
from typing import Any

from gmac_dist.config import Resources, RunSettings
from gmac_dist.config.consent import ROLES, Consent
from gmac_dist.config.names import is_code
from gmac_dist.errors import RefusedError

# These suit any machine. The others depend on the machine, or could make someone else's run send
# data somewhere.
KEPT = {"precision", "worker_timeout", "checkpoint_seconds", "rebalance"}
_STRAGGLING = {"straggler_delay", "stragglers"}


def kept_resources(resources: Resources) -> dict[str, Any]:
    return resources.model_dump(mode="json", include=KEPT | _STRAGGLING, exclude_defaults=True)


def with_kept(stored: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The stored machine settings with `changes`. Without workers there are no stragglers."""
    names = KEPT if str(changes.get("workers")) == "0" else KEPT | _STRAGGLING
    return {name: value for name, value in stored.items() if name in names} | changes


def resume_command(
    path: Path | str, settings: RunSettings, resources: Resources, steps: int
) -> str:
    """The command that resumes the run. It is Python if the run has code without a name."""
    left_out = KEPT | _STRAGGLING | {"out"}
    options = resources.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    if steps >= settings.steps:
        options = {"steps": 2 * steps} | options
    code = _code_of(settings)
    trust = any(":" in str(names) for names in code.values()) or _kwargs_need_trust(settings)
    if unnamed := [role for role, names in code.items() if any(n.startswith("<") for n in names)]:
        arguments = [f"{role}=..." for role in unnamed] + ["trust=True"] * trust
        arguments += [f"{name}={value!r}" for name, value in options.items()]
        return f"gmac_dist.resume({str(path)!r}, {', '.join(arguments)})"
    words = ["gmac", "resume", f"./{path}" if str(path).startswith("-") else str(path)]
    for name, value in options.items():
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(",".join(value) if name == "include" else str(value))
    return shlex.join(words + ["--trust"] * trust)


def _code_of(settings: RunSettings) -> dict[str, list[str]]:
    values = settings.model_dump(include=set(ROLES))
    return {
        role: list(filter(is_code, value if role == "wrappers" else [value]))
        for role, value in values.items()
    }


def _kwargs_need_trust(settings: RunSettings) -> bool:
    try:
        Consent().require_for_env("", getattr(settings, "env_kwargs", {}))
    except RefusedError:
        return True
    return False
