"""Which code may run. A settings file or a stored run may be someone else's."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from typing import Any, Self, TypedDict

from gmac_dist.config.names import Code, Label, load_code, means_nothing, name_of, split_list
from gmac_dist.config.registry import ALGOS
from gmac_dist.errors import RefusedError, suggestion

_BUILT_IN_ALGOS = {f"gmac_dist.{entry}": name for name, entry in ALGOS.items()}
ROLES = ("env", "wrappers", "network", "critic", "algo")


class OwnCode(TypedDict, total=False):
    """A caller lets a stored run's code run by passing it again, or by trusting it all."""

    env: str | Code | None
    wrappers: str | Code | Sequence[str | Code] | None
    network: str | Code | None
    critic: str | Code | None
    algo: str | Code | None
    trust: bool


@dataclass(frozen=True)
class Consent:
    given: Mapping[str, Any] = field(default_factory=dict)
    """The names or objects that the caller passed directly, and not in a file, by role."""
    trust: bool = False
    """Whether the caller lets every stored name run."""
    env_kwargs: Mapping[str, Any] | None = None
    """The `env_kwargs` that the caller passed directly, and not in a file."""

    @classmethod
    def of(cls, values: Mapping[str, Any], trust: bool = False) -> Self:
        given = {role: values[role] for role in ROLES if values.get(role) is not None}
        given = {
            role: code.code if isinstance(code, Label) else code for role, code in given.items()
        }
        if "algo" in given and name_of(given["algo"]) in _BUILT_IN_ALGOS:
            given["algo"] = _BUILT_IN_ALGOS[name_of(given["algo"])]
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

    def labels(self) -> dict[str, Label]:
        """Names that stand for the objects among `given`, also when they are passed on."""
        objects = {role: code for role, code in self.given.items() if callable(code)}
        return {role: Label.of(code) for role, code in objects.items()}

    def load(self, role: str, stored: str) -> Code:
        """What the caller gave for the role, or else what was stored if that may run."""
        return self._load(role, [self.given.get(role, stored)])[0]

    def load_wrappers(self, stored: Sequence[str]) -> list[Code]:
        return self._load("wrappers", self.given.get("wrappers", stored))

    def require_for_env(self, env: str, env_kwargs: Mapping[str, Any]) -> None:
        """`module:Id` imports its module, and an environment may import or open its arguments."""
        if ":" in env and not env.startswith("<"):
            self._require("env", [env])
        if self.trust or env_kwargs == self.env_kwargs:
            return
        for text in filter(_may_name_code, _texts(env_kwargs)):
            raise RefusedError(
                f"The stored env_kwargs hold {text!r:.80}, which the environment might import or "
                "open. That needs your consent: if you trust it, pass --trust (trust=True in "
                "Python)."
            )

    def _require(self, role: str, names: Sequence[str]) -> None:
        if not self.trust and role not in self.given:
            raise RefusedError(
                f"The stored {role} would run code, which needs your consent. If you trust it, "
                f"pass --trust (trust=True in Python), or name it: "
                f"--{role} {shlex.quote(', '.join(names))}"
            )

    def _load(self, role: str, parts: Sequence[str | Code]) -> list[Code]:
        names = [part.strip() for part in parts if isinstance(part, str)]
        for name in (name for name in names if name.startswith("<")):
            raise RefusedError(
                f"The {role} {name} cannot be imported by name: pass it again, as {role}=... in "
                "Python."
            )
        if names:
            self._require(role, names)
        return [load_code(part.strip()) if isinstance(part, str) else part for part in parts]


def listed_wrappers(wrappers: Any) -> list[Any]:
    """The wrappers as a list. A string may hold several, separated by commas."""
    items = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    listed = (w for item in items for w in (split_list(item) if isinstance(item, str) else [item]))
    return [wrapper for wrapper in listed if not means_nothing(wrapper)]


def _texts(value: Any) -> Iterator[str]:
    """All strings in plain data, except the outermost keys, which are only argument names."""
    for item in value.values() if isinstance(value, Mapping) else value:
        if isinstance(item, str):
            yield item
        elif isinstance(item, Mapping | list):
            yield from _texts([*item, *item.values()] if isinstance(item, Mapping) else item)


def _may_name_code(text: str) -> bool:
    """A word such as "hard" or "random" is harmless, unless a module or file has that name."""
    head, *rest = re.split(r"[.:]", text.strip())
    if os.path.exists(os.path.expanduser(text)) or re.search(r"\w[:(]", text):  # noqa: PTH110, PTH111
        return True
    if head in sys.stdlib_module_names:
        return bool(rest)
    return head.isidentifier() and bool(PathFinder.find_spec(head, [*sys.path, "."]))
