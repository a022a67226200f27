"""The user's code as text: `module:name`, or `module:name(plain, arguments=1)`.

What has no such name is stored as a label in angle brackets, and must be passed again.
"""

import ast
import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from gmac_dist.errors import RefusedError, refusing, suggestion

Code = Callable[..., Any]

_LONGEST = 4096  # Characters.


class Label(str):
    """An object's name, which still holds the object."""

    code: Code

    @classmethod
    def of(cls, code: Code) -> "Label":
        label = cls(name_of(code))
        label.code = code
        return label


def is_code(name: str) -> bool:
    return ":" in name or name.startswith("<")


def name_of(code: str | Code) -> str:
    if isinstance(code, str):
        return code.strip()
    if not callable(code):
        raise RefusedError(
            f"Expected a name, or a function that builds a new one, not a {type(code).__name__}."
        )
    if isinstance(code, partial) and not code.args and _is_plain(code.keywords):
        arguments = ", ".join(f"{key}={value!r}" for key, value in code.keywords.items())
        if not (inner := name_of(code.func)).startswith("<"):
            return f"{inner.removesuffix('()')}({arguments})"
    module = getattr(code, "__module__", "")
    name = getattr(code, "__qualname__", type(code).__name__)
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is code:
        return f"{module}:{name}{'()' * _is_also_an_id(name)}"
    return f"<{name.rpartition('.')[2].strip('<>')}>"


def load_code(text: str) -> Code:
    """Imports the named code, without calling it."""
    name, arguments = split_arguments(text)
    module_name, colon, attribute = name.partition(":")
    if not colon:
        raise RefusedError(f"Name code as module:name, which {name!r} is not.")
    module = import_users_module(module_name)
    if not callable(code := getattr(module, attribute, None)):
        hint = suggestion(attribute, dir(module))
        raise RefusedError(f"{module_name} has no function or class {attribute!r}.{hint}")
    return partial(code, **arguments) if arguments else code


def split_arguments(text: str) -> tuple[str, dict[str, Any]]:
    name, bracket, rest = text.partition("(")
    return name.strip(), parse_arguments(rest.removesuffix(")")) if bracket else {}


def parse_arguments(text: str) -> dict[str, Any]:
    """Parses `size=8, name='maze'`. The values must be Python literals, so nothing runs."""
    try:
        if len(text) > _LONGEST:
            raise ValueError
        match ast.parse(f"call({text})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=words) if all(w.arg for w in words):
                return {str(word.arg): ast.literal_eval(word.value) for word in words}
        raise ValueError
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        raise RefusedError(
            f"{text!r:.80} should be named, plain arguments, such as size=8, mode='hard'."
        ) from None


def split_list(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def _is_also_an_id(name: str) -> bool:
    """`module:Maze` means the id Maze-v0 if there is one, and `module:Maze()` the class."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    return any(spec.name == name and not spec.namespace for spec in registry.values())


def _is_plain(value: Any) -> bool:
    try:
        return len(text := repr(value)) < _LONGEST and bool(ast.literal_eval(text) == value)
    except (SyntaxError, ValueError):
        return False


def means_nothing(value: object) -> bool:
    return str(value).strip().lower() in ("none", "null", "~", "")


def import_users_module(name: str) -> ModuleType:
    if not all(part.isidentifier() and part != "__main__" for part in name.split(".")):
        raise RefusedError(f"{name!r} is not the name of a module that can be imported.")
    here = str(Path.cwd())
    _refuse_run_folders(name, [*sys.path, here])
    if here not in sys.path and not enclosing_run(Path(here)):
        sys.path.append(here)
    with refusing(f"Cannot import {name}"):
        return importlib.import_module(name)


def enclosing_run(path: Path) -> Path | None:
    """The outermost run folder that `path` lies in."""
    path = path.resolve()
    folders = (*reversed(path.parents), path)
    patterns = ("checkpoints/step-*.safetensors", "checkpoints/best.safetensors")
    return next((f for f in folders for pattern in patterns if any(f.glob(pattern))), None)


def _refuse_run_folders(name: str, search_path: list[str]) -> None:
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, search_path)) is None:
            return
        search_path = list(spec.submodule_search_locations or [])
        for place in [spec.origin] if spec.origin else search_path:
            if run := enclosing_run(Path(place)):
                raise RefusedError(f"{name} is inside the run folder {run}, so it is not imported.")
