"""Finds the code that a cluster's nodes cannot be expected to have installed."""

import ast
import io
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from inspect import getattr_static
from pathlib import Path

from gmac_dist.errors import RefusedError

_MOST_BYTES = 100 * 2**20
_SCRIPTS = ("__main__", "__mp_main__")  # What they define is pickled by value.


def zip_user_code() -> bytes:
    """The loaded modules that are not installed, and all that they import."""
    files = {}
    for name, file in _user_modules().items():
        place = name.replace(".", "/")
        if file.name != "__init__.py":
            files[f"{place}.py"] = file
            continue
        for member in file.parent.rglob("*"):  # A package is taken whole, data files included.
            inner = member.relative_to(file.parent)
            if member.is_file() and not any(
                p.startswith((".", "__pycache__")) for p in inner.parts
            ):
                files[f"{place}/{inner}"] = member

    sizes = {name: file.stat().st_size for name, file in files.items()}
    if sum(sizes.values()) > _MOST_BYTES:
        raise RefusedError(
            f"Your code and data come to over {_MOST_BYTES >> 20} MiB, the largest "
            f"file being {max(sizes, key=sizes.__getitem__)}. Install it on every node."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, name)
    return buffer.getvalue()


def _user_modules() -> dict[str, Path]:
    unread = [(name, getattr_static(m, "__file__", None)) for name, m in sys.modules.copy().items()]
    found: dict[str, Path] = {}
    while unread:
        name, file = unread.pop()
        if name not in found and _is_users(file) and name.partition(".")[0] != "gmac_dist":
            found[name] = Path(str(file))
            # An import inside a function may not have run yet.
            specs = map(PathFinder.find_spec, _imported_by(found[name]))
            unread += [(spec.name, spec.origin) for spec in specs if spec]
    return {name: file for name, file in found.items() if name not in _SCRIPTS}


def _imported_by(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _is_users(file: object) -> bool:
    if not isinstance(file, str) or not file.endswith(".py") or not Path(file).is_absolute():
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return (
        path.is_file() and not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )
