"""Checks each value on its own, and explains a bad one."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from gmac_dist.config.names import means_nothing
from gmac_dist.config.settings import Resources
from gmac_dist.errors import RefusedError, suggestion

_NAMES = ("address", "out", "wandb", "records")  # For these, "auto" is a value.


def require_known(model: type[BaseModel], values: Mapping[str, Any]) -> None:
    known = model.model_fields | Resources.model_fields
    for name in values:
        if name not in known:
            raise RefusedError(f"There is no setting {name!r}.{suggestion(name, known)}")


def validate[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Validates those of the values that are fields of the model, and ignores the rest."""
    fields = model.model_fields
    own = {n: _blank_to_none(n, fields[n], value) for n, value in values.items() if n in fields}
    try:
        return model(**own)
    except ValidationError as error:
        problems = (_explain(problem, fields) for problem in error.errors())
        raise RefusedError("\n".join(problems)) from None


def _blank_to_none(name: str, field: FieldInfo, value: Any) -> Any:
    if not isinstance(value, str) or type(None) not in get_args(field.annotation):
        return value
    automatic = value.strip().lower() == "auto" and name not in _NAMES
    return None if automatic or means_nothing(value) else value


def _explain(problem: Mapping[str, Any], fields: Mapping[str, FieldInfo]) -> str:
    name, value = problem["loc"][0], problem["input"]
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    choices = get_args(fields[name].annotation) if problem["type"] == "literal_error" else ()
    ending = "" if reason.endswith((".", "?")) else f".{suggestion(str(value), choices)}"
    return f"{name} is {value!r:.60}, but {reason}{ending}"
