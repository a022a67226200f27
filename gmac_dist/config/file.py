"""Settings files: flat YAML whose keys are the flags' names."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from gmac_dist.config.settings import Settings
from gmac_dist.errors import RefusedError

MAX_BYTES = 64 * 1024


def read_settings(path: Path) -> dict[str, str]:
    """Values stay text, to be read as flags are; YAML's own rules take `010` for 8."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"a settings file may hold at most {MAX_BYTES // 1024} KiB")
        values: dict[str, str] = {}
        scalars = _scalars(content)
        for key, value in zip(scalars, scalars, strict=True):
            name = key.value.strip().removeprefix("--").replace("-", "_").lower()
            if name in values:
                raise ValueError(f"{name} is set twice")
            values[name] = value.value.strip()
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise RefusedError(f"Cannot read {path}: {error}") from None
    return values


def format_settings(settings: Settings) -> str:
    values = {"env": settings.env} | settings.model_dump()
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _scalars(content: bytes) -> Iterator[yaml.ScalarEvent]:
    """Keys and values in turn. Reading events lets us stop at the first nested one."""
    inside = False
    for event in yaml.parse(content):
        match event:
            case yaml.MappingStartEvent() if not inside:
                inside = True
            case yaml.MappingEndEvent():
                inside = False
            case yaml.ScalarEvent() if inside:
                yield event
            case yaml.ScalarEvent(value=""):
                pass  # An empty document.
            case yaml.NodeEvent(start_mark=yaml.Mark(line=line)):
                raise ValueError(f"line {line + 1} should be a plain `setting: value`")
