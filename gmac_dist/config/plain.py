"""Plain data in YAML, read within limits."""

import re

import yaml

DEEPEST = 8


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
