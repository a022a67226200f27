"""Imports the user's modules by name, also from the current folder, but never from a run folder."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from gmac_dist.errors import RefusedError, refusing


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
