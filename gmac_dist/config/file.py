"""Settings files: YAML whose top-level keys are the flags' names."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from gmac_dist.errors import RefusedError

DEEPEST = 8
MAX_BYTES = 64 * 1024
_NESTED = ("env_kwargs", "algo_settings", "wrappers", "info_keys", "stragglers", "include")
_NO_BREAK = "\N{NO-BREAK SPACE}".encode()
# Editors indent with tabs and web pages paste no-break spaces, and YAML takes neither.
_ODD_SPACES = re.compile(rb"(?m)^(?:[ \t]|%b)+|:%b" % (_NO_BREAK, _NO_BREAK))


class PlainLoader(yaml.SafeLoader):
    """Takes 1e-4 for a number, as people do and YAML 1.1 does not."""


PlainLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def require_shallow(content: str | bytes) -> None:
    """Reading events stops at once at what would blow up: deep nesting, or repeated references."""
    depth, collections = 0, set()
    for event in yaml.parse(content):
        line = f"line {event.start_mark.line + 1}" if event.start_mark else "it"
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            collections.add(event.anchor)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST:
            raise ValueError(f"{line} is nested more than {DEEPEST} deep")
        if isinstance(event, yaml.AliasEvent) and event.anchor in collections:
            raise ValueError(f"{line} refers to a list or mapping, which must be written out")


def read_settings(path: Path) -> dict[str, Any]:
    """Single values stay text, to be read as flags are; YAML's own rules take `010` for 8."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"a settings file may hold at most {MAX_BYTES // 1024} KiB")
        content = _ODD_SPACES.sub(lambda m: m[0].replace(_NO_BREAK, b" ").expandtabs(4), content)
        require_shallow(content)
        values: dict[str, Any] = {}
        for key, value in _pairs(yaml.compose(content, PlainLoader)):
            name = str(key.value).strip().removeprefix("--").replace("-", "_").lower()
            if name in values:
                raise ValueError(f"{name} is set twice")
            values[name] = _read_value(name, value)
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise RefusedError(f"Cannot read {path}: {error}") from None
    return values


def format_settings(settings: BaseModel) -> str:
    *rest, subject = settings.model_dump().items()  # The environment or game, which goes first.
    values = dict([subject, *rest])
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = PlainLoader.yaml_implicit_resolvers  # So text like 1e3 gets quotes.

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _pairs(document: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    if isinstance(document, yaml.MappingNode):
        return document.value
    if document is None or document.value == "":
        return []
    raise _not_plain(document)


def _read_value(name: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if name not in _NESTED:
        raise _not_plain(node)
    return PlainLoader("").construct_document(node)


def _not_plain(node: yaml.Node) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1} should be a plain `setting: value`")
