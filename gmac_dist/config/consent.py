"""Which code may run. A settings file or a stored run may be someone else's."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from gmac_dist.config.names import Code, load_code, means_nothing, name_of, split_list
from gmac_dist.errors import RefusedError, suggestion

ROLES = ("env", "wrappers", "network", "critic")


class OwnCode(TypedDict, total=False):
    """A caller lets a stored run's code run by passing it again, or by trusting it all."""

    env: str | Code | None
    wrappers: str | Code | Sequence[str | Code] | None
    network: str | Code | None
    critic: str | Code | None
    trust: bool


@dataclass(frozen=True)
class Consent:
    given: Mapping[str, Any] = field(default_factory=dict)
    """By role, the names or objects that the caller passed, rather than a file."""
    trust: bool = False
    """Whether the caller lets every stored name run."""

    @classmethod
    def of(cls, values: Mapping[str, Any], trust: bool = False) -> Self:
        given = {role: values[role] for role in ROLES if values.get(role) is not None}
        if "wrappers" in given:
            given["wrappers"] = listed_wrappers(given["wrappers"])
        return cls(given, trust)

    @classmethod
    def from_arguments(cls, trust: bool = False, **code: Any) -> Self:
        for name in code.keys() - ROLES:
            raise RefusedError(f"There is no argument {name!r}.{suggestion(name, ROLES)}")
        return cls.of(code, trust)

    def names(self) -> dict[str, Any]:
        """What the settings store for `given`."""
        return {
            role: list(map(name_of, code)) if role == "wrappers" else name_of(code)
            for role, code in self.given.items()
        }

    def load(self, role: str, stored: str) -> Code:
        """What the caller gave for the role, or else what was stored if that may run."""
        return self._load(role, [self.given.get(role, stored)])[0]

    def load_wrappers(self, stored: Sequence[str]) -> list[Code]:
        return self._load("wrappers", self.given.get("wrappers", stored))

    def _load(self, role: str, parts: Sequence[str | Code]) -> list[Code]:
        names = [part.strip() for part in parts if isinstance(part, str)]
        for name in (name for name in names if name.startswith("<")):
            raise RefusedError(
                f"The {role} {name} cannot be imported by name: pass it again, as {role}=... in "
                "Python."
            )
        if names and not self.trust and role not in self.given:
            raise RefusedError(
                f"The stored {role} would run code, which needs your consent. If you trust it, "
                f"pass --trust (trust=True in Python), or name it: "
                f"--{role} {shlex.quote(', '.join(names))}"
            )
        return [load_code(part.strip()) if isinstance(part, str) else part for part in parts]


def listed_wrappers(wrappers: Any) -> list[Any]:
    """From one or a list. Text may itself hold several, between commas."""
    items = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    listed = (w for item in items for w in (split_list(item) if isinstance(item, str) else [item]))
    return [wrapper for wrapper in listed if not means_nothing(wrapper)]
