"""Field types that take values as people type them."""

import math
import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from gmac_dist.errors import RefusedError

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
    """For an argument that is not a setting."""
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


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Count = Annotated[int, BeforeValidator(_count)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Numbers = Annotated[tuple[Annotated[Count, Field(ge=0)], ...], BeforeValidator(_listed)]
AnyCase = BeforeValidator(_lower_case)
