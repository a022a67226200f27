"""From an environment's name, or a factory, to a `Task`."""

import importlib
import sys
from dataclasses import replace
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import gymnasium
from ale_py.registration import rom_id_to_name
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from gmac_dist.envs.atari import AtariTask
from gmac_dist.envs.gym import Factory, GymTask
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError, import_extra, suggestion

_PASS_AGAIN = "pass it again, as env=... in Python"


def find_task(env: str | Factory, *, trusted: bool = True) -> Task:
    """`trusted` says that the caller named `env`, rather than a file that may be someone else's."""
    if not isinstance(env, str):
        return GymTask.of(name_of(env), env)
    if env.startswith("<"):
        raise RefusedError(f"The environment {env} cannot be imported by name: {_PASS_AGAIN}.")
    module_name, _, name = env.rpartition(":")
    module = _import(module_name) if module_name else None
    if protocol := atari_protocol(env):
        return AtariTask.of(env, *protocol)
    if spec := _registered(name):
        return _from_spec(env, spec)
    if callable(factory := getattr(module, name, None)):
        if not trusted:
            raise RefusedError(
                f"The stored environment {env} is code, which runs only with your consent. "
                f"If you trust it, name it yourself: --env {env}, or env=... in Python."
            )
        return GymTask.of(env, factory)
    known = [*map(rom_id_to_name, _games().values()), *gymnasium.registry]
    hint = suggestion(name, known) or " If a module registers it, write module:Id."
    raise RefusedError(f"{env!r} is neither an Atari game nor a registered Gymnasium id.{hint}")


def atari_protocol(env: str) -> tuple[str, float] | None:
    """The game and its chance of sticky actions, if the vector emulator can play `env`."""
    module_name, _, name = env.rpartition(":")
    if not module_name and not name.startswith("<") and (game := _games().get(_fold(name))):
        return game, 0.0
    spec = _registered(name)
    if spec and _is_stock_atari(spec) and isinstance(spec.kwargs["frameskip"], int):
        return spec.kwargs["game"], spec.kwargs["repeat_action_probability"]
    return None


def name_of(env: str | Factory) -> str:
    """What `config.yaml` stores: `module:name`, or a label in brackets if there is no such name."""
    if isinstance(env, str):
        return env
    if not callable(env):
        raise RefusedError("env must be a name, or a function that builds a new environment.")
    module, name = getattr(env, "__module__", ""), getattr(env, "__qualname__", type(env).__name__)
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is env:
        return f"{module}:{name}"
    return f"<{name.rpartition('.')[2].strip('<>')}>"


def enclosing_run(path: Path) -> Path | None:
    """The outermost run folder that `path` lies in."""
    path = path.resolve()
    folders = (*reversed(path.parents), path)
    return next((f for f in folders if any(f.glob("checkpoints/step-*.safetensors"))), None)


@cache
def _games() -> dict[str, str]:
    specs = (spec for spec in gymnasium.registry.values() if spec.namespace == "ALE")
    return {_fold(spec.name): spec.kwargs["game"] for spec in specs if "game" in spec.kwargs}


def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower() if name.isascii() else name


def _registered(name: str) -> EnvSpec | None:
    try:
        namespace, base, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, base)
    return gymnasium.registry.get(get_env_id(namespace, base, version))


def _is_stock_atari(spec: EnvSpec) -> bool:
    listed = spec.namespace == "ALE" or spec.name.removesuffix("NoFrameskip").lower() in _games()
    return listed and spec.entry_point == "ale_py.env:AtariEnv"


def _from_spec(name: str, spec: EnvSpec) -> Task:
    if _is_stock_atari(spec):
        raise RefusedError(
            f"{name} skips a random number of frames, which the vector emulator cannot. "
            f"Use {spec.name}, {spec.name}NoFrameskip-v{spec.version} or ALE/{spec.name}-v5."
        )
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        import_extra("mujoco", extra="mujoco")
    # The spec travels with the task, so workers need not have registered the id.
    factory = partial(gymnasium.make, replace(spec, disable_env_checker=True))
    return GymTask.of(name, factory, partial(factory, render_mode="rgb_array"))


def _import(name: str) -> ModuleType:
    """Import a module, also from the current folder, but never from inside a run folder."""
    if not all(part.isidentifier() and part != "__main__" for part in name.split(".")):
        raise RefusedError(f"{name!r} is not the name of a module that can be imported.")
    here = str(Path.cwd())
    _refuse_run_folders(name, [*sys.path, here])
    if here not in sys.path and not enclosing_run(Path(here)):
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise RefusedError(f"Cannot import {name}: {type(error).__name__}: {error}") from error


def _refuse_run_folders(name: str, search_path: list[str]) -> None:
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, search_path)) is None:
            return
        search_path = list(spec.submodule_search_locations or [])
        for place in [spec.origin] if spec.origin else search_path:
            if run := enclosing_run(Path(place)):
                raise RefusedError(f"{name} is inside the run folder {run}, so it is not imported.")
