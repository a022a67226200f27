"""Finds the code that a cluster's nodes cannot be expected to have installed."""

import ast
import io
import os
import sys
import sysconfig
import zipfile
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from inspect import getattr_static
from pathlib import Path

from gmac_dist.errors import RefusedError

_MOST_BYTES = 100 * 2**20
_STANDARD = {sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")}
_CODE = (".py", ".so")
_SCRIPTS = ("__main__", "__mp_main__")  # What they define is pickled by value.


def zip_user_code(include: Sequence[str] = ()) -> bytes:
    """The loaded modules that are not installed, all that they import, and what is named."""
    files = {_place(name, file): file for name, file in _user_modules().items()}
    roots = {file.parents[place.count("/")] for place, file in files.items()}
    for named in include:
        files |= _included(Path(named).expanduser().absolute(), roots)
    if not files:
        return b""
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


def _place(module: str, file: Path) -> str:
    """The module's path within the archive."""
    packages = module.split(".")[: None if file.name == "__init__.py" else -1]
    return "/".join([*packages, file.name])


def _included(path: Path, roots: set[Path]) -> dict[str, Path]:
    """Files keep their place beside the code. A folder goes without hidden files and links."""
    path = Path(os.path.normpath(path))
    if not path.exists():
        raise RefusedError(f"--include names {path}, which does not exist.")
    if not (above := [root for root in roots if path.is_relative_to(root)]):
        raise RefusedError(f"--include names {path}, which does not lie beside or in your code.")
    files = [path] if path.is_file() else []
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
        members = (Path(folder, name) for name in names if not name.startswith("."))
        files += [member for member in members if not member.is_symlink()]
    root = max(above, key=lambda root: len(root.parts))
    return {str(file.relative_to(root)): file for file in files}


def _user_modules() -> dict[str, Path]:
    unread = [(name, getattr_static(m, "__file__", None)) for name, m in sys.modules.copy().items()]
    found: dict[str, Path] = {}
    while unread:
        name, file = unread.pop()
        if name not in found and _is_users(file) and name.partition(".")[0] != "gmac_dist":
            found[name] = Path(str(file))
            # An import inside a function may not have run yet.
            for imported in set(_imported_by(name, found[name])):
                unread += _modules_on_the_way(imported)
    return {name: file for name, file in found.items() if name not in _SCRIPTS}


def _imported_by(module: str, file: Path) -> Iterator[str]:
    """The full names that a file imports. Some of them may not be modules."""
    packages = _place(module, file).split("/")[:-1]
    for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = packages[: len(packages) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def _modules_on_the_way(name: str) -> Iterator[tuple[str, str | None]]:
    """Each package of a dotted name and then its module, with their files. Nothing is imported."""
    parts, search_path = name.split("."), None
    for depth, part in enumerate(parts, 1):
        if (spec := PathFinder.find_spec(part, search_path)) is None:
            return
        yield ".".join(parts[:depth]), spec.origin
        if spec.submodule_search_locations is None:
            return
        # A package without __init__.py would look for its other parts on sys.path.
        folders = (Path(folder, part) for folder in search_path or sys.path)
        search_path = [str(folder) for folder in folders if folder.is_dir()]


def _is_users(file: object) -> bool:
    if not isinstance(file, str) or not file.endswith(_CODE) or not Path(file).is_absolute():
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return path.is_file() and not installed and not any(map(path.is_relative_to, _STANDARD))
