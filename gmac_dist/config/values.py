"""Field types that take values as people type them."""

import math
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, JsonValue

from gmac_dist.config.consent import listed_wrappers
from gmac_dist.config.file import DEEPEST, PlainLoader, require_shallow
from gmac_dist.config.names import is_code, means_nothing, parse_arguments
from gmac_dist.errors import RefusedError, suggestion

_COUNT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?([kmb]?)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _count(value: Any) -> int:
    text = str(value).strip().replace("_", "")
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if match := _COUNT.fullmatch(text):
        number = Decimal(match[1]) * _SUFFIXES[match[2].lower()]
        if number == int(number):
            return int(number)
        raise ValueError(f"should be a whole number, such as {int(number)} or {int(number) + 1}")
    raise ValueError("should be a whole number, such as 64, 1e7, 10M or 10_000_000")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Parses an integer argument that is not a setting, and checks its range."""
    try:
        if (number := _count(value)) < least:
            raise ValueError(f"should be at least {least}")
        if number > most:
            raise ValueError(f"should be at most {most:,}")
    except ValueError as error:
        raise RefusedError(f"{name} is {value!r}, but {error}.") from None
    return number


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else re.split(r"[,+\s]+", str(value).strip())


def _paths(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    parts = (part.strip() for item in items for part in str(item).split(","))
    return [part for part in parts if not means_nothing(part)]


def _run_location(value: Any) -> str | None:
    text = str(value).strip()
    return None if value is None or means_nothing(text) else text


def _lower_case(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _keywords(value: Any) -> Any:
    """From a mapping, from `size=8, mode='hard'`, or from `{size: 8, mode: hard}`."""
    if isinstance(value, str):
        if not value.lstrip().startswith("{"):
            return {} if means_nothing(value) else _as_json(parse_arguments(value))
        try:
            require_shallow(value)
            value = yaml.load(value, PlainLoader)
        except yaml.YAMLError:
            raise ValueError("should be a mapping, such as {size: 8, mode: hard}") from None
    return _as_json({} if value is None else value)


def _as_json(value: Any, depth: int = 2) -> Any:
    """Converts to what JSON would give back, so that a resumed run sees the same values."""
    if isinstance(value, dict | list | tuple) and depth > DEEPEST:
        raise ValueError("is nested too deeply")
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise ValueError(
        "should hold only numbers, text, lists and mappings. Pass anything else to the "
        "environment in a function that builds it"
    )


def one_of(names: Collection[str], *, or_code: bool = False) -> BeforeValidator:
    def check(value: Any) -> str:
        text = str(value).strip()
        if or_code and is_code(text):
            return text
        if (name := text.lower().replace("_", "-")) in names:
            return name
        hint = suggestion(text, names) or " Name your own as module:name." * or_code
        raise ValueError(f"should be one of {', '.join(names)}.{hint}")

    return BeforeValidator(check)


Keywords = Annotated[dict[str, JsonValue], BeforeValidator(_keywords)]
CodeNames = Annotated[list[str], BeforeValidator(listed_wrappers)]
Count = Annotated[int, BeforeValidator(_count)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Numbers = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(_listed)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_paths)]
Words = Annotated[list[str], BeforeValidator(_paths)]
RunLocation = Annotated[str | None, BeforeValidator(_run_location)]
AnyCase = BeforeValidator(_lower_case)
