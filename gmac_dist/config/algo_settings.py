"""The settings of a user's algorithm, which are the public attributes of its class."""

import ast
import inspect
from typing import Any, ClassVar, get_origin

from pydantic import create_model

from gmac_dist.config import registry
from gmac_dist.config.settings import Group, Resources, Settings, Values
from gmac_dist.config.validation import validate
from gmac_dist.errors import RefusedError, suggestion

KNOWN = Settings.model_fields | Resources.model_fields


def plain_value(value: Any) -> Any:
    """Parses a value given as text. The algorithm's class checks its type later."""
    if str(value).strip().lower() in ("true", "false"):
        return str(value).strip().lower() == "true"
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (SyntaxError, ValueError):
        return value


def resolve_algo_settings(algorithm: type, given: Values) -> Values:
    """All of the algorithm's settings, each checked against its annotation or default's type."""
    fields = _declared(algorithm)
    for name in given.keys() - fields.keys():
        raise RefusedError(f"There is no setting {name!r}.{suggestion(name, fields | KNOWN)}")
    given = {n: str(v) if fields[n][0] is str else v for n, v in given.items()}
    model = create_model(algorithm.__name__, __base__=Group, **fields)
    return validate(model, given).model_dump(mode="json")


def _declared(algorithm: type) -> dict[str, Any]:
    base = registry.load(registry.ALGORITHM)
    fields: dict[str, Any] = {}
    for kind in reversed([kind for kind in algorithm.__mro__ if kind not in base.__mro__]):
        annotations = inspect.get_annotations(kind, eval_str=True)
        for name, default in vars(kind).items():
            plain = type(default) in (bool, int, float, str)
            annotation = annotations.get(name) or fields.get(name, [None])[0]
            if name.startswith("_") or hasattr(base, name) or get_origin(annotation) is ClassVar:
                continue
            if name in KNOWN and (plain or annotation):
                raise RefusedError(
                    f"{kind.__name__}.{name} would hide the setting {name}. Read it from "
                    "self.settings, and change its default in the method defaults."
                )
            if plain or annotation:
                inferred = int | float if type(default) is int else type(default)
                fields[name] = annotation or inferred, default
    return fields
