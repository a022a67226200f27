"""From an environment's name, or a factory, to a `Task`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import entry_points
from inspect import signature
from types import MappingProxyType
from typing import Any, cast

import gymnasium
from ale_py.registration import rom_id_to_name
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from gmac_dist.config import registry
from gmac_dist.config.consent import Consent
from gmac_dist.config.names import Code, import_users_module, name_of
from gmac_dist.envs.atari import AtariTask
from gmac_dist.envs.gym import EnvFactory, GymTask
from gmac_dist.envs.single_atari import AtariGymEnv
from gmac_dist.envs.spaces import Spaces
from gmac_dist.envs.task import Query, Task
from gmac_dist.envs.vector import VectorTask
from gmac_dist.errors import RefusedError, import_extra, refusing, suggestion


def find_task(
    env: str,
    consent: Consent,
    keywords: Mapping[str, Any] = MappingProxyType({}),
    wrappers: Sequence[str] = (),
) -> Task:
    """The arguments are as stored. What `consent` holds takes their place."""
    consent.require_for_env(env, keywords)
    code = consent.given.get("env", env)
    name, wrapping = name_of(code), consent.load_wrappers(wrappers)
    if not isinstance(code, str) or code.startswith("<") or "(" in code:
        return _of_function(name, EnvFactory(consent.load("env", env), dict(keywords), wrapping))
    module_name, _, bare = name.rpartition(":")
    module = import_users_module(module_name) if module_name else None
    # The module's own Pendulum is not Gymnasium's Pendulum-v1.
    is_callable, spec = callable(getattr(module, bare, None)), _registered(bare)
    if is_callable and (spec is None or _is_gymnasiums(spec)):
        return _of_function(name, EnvFactory(consent.load("env", env), dict(keywords), wrapping))
    for back_end in registry.BACK_ENDS:
        if task := registry.load(back_end)(Query(name, dict(keywords), wrapping)):
            return task
    hint = _suggestion(bare, vars(module) if module else ())
    raise RefusedError(
        f"{name!r} is neither an Atari game nor a registered Gymnasium id."
        + (hint or " If a module registers it, install that and write module:Id.")
    )


def with_spaces(task: Task, spaces: Spaces) -> Task:
    return replace(cast(Any, task), spaces=spaces)


def _of_function(name: str, env_factory: EnvFactory) -> Task:
    try:
        vectorised = "num_envs" in signature(env_factory.factory).parameters
    except ValueError:  # Compiled code may have no signature.
        vectorised = False
    return (VectorTask if vectorised else GymTask).of(name, env_factory)


def _suggestion(name: str, own_names: Iterable[str]) -> str:
    """Another family's game of the same name is another task, and is not suggested."""
    known = [*map(rom_id_to_name, _games().values()), *gymnasium.registry, *own_names]
    if family := name.rpartition("/")[0].lower():
        known = [other for other in known if other.rpartition("/")[0].lower() == family]
    return suggestion(name, known)


def find_atari(query: Query) -> Task | None:
    if (protocol := atari_protocol(query.name)) is None:
        return None
    if not query.keywords and not query.wrappers:
        return AtariTask.of(query.name, *protocol)
    game, options = protocol[0], {"repeat_action_probability": protocol[1], **query.keywords}
    return GymTask.of(query.name, EnvFactory(partial(AtariGymEnv, game), options, query.wrappers))


def find_registered(query: Query) -> Task | None:
    if (spec := _registered(query.name.rpartition(":")[2])) is None:
        return None
    maker = _maker(query.name, spec)
    return GymTask.of(query.name, EnvFactory(maker, query.keywords, query.wrappers, can_draw=True))


def atari_protocol(env: str) -> tuple[str, float] | None:
    """The game and its chance of sticky actions, if the vector emulator can play `env`."""
    module_name, _, name = env.rpartition(":")
    if not module_name and not name.startswith("<") and (game := _games().get(_fold(name))):
        return game, 0.0
    spec = _registered(name)
    if spec and _is_stock_atari(spec) and isinstance(spec.kwargs["frameskip"], int):
        return spec.kwargs["game"], spec.kwargs["repeat_action_probability"]
    return None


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
    if namespace and not any(spec.namespace == namespace for spec in gymnasium.registry.values()):
        # Packages such as MinAtar still leave their registration to this entry point.
        for plug_in in entry_points(group="gymnasium.envs", name=namespace):
            with refusing(f"Cannot register the environments of {namespace}"):
                plug_in.load()()
    if version is None:
        version = find_highest_version(namespace, base)
    return gymnasium.registry.get(get_env_id(namespace, base, version))


def _is_gymnasiums(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("gymnasium.")


def _is_stock_atari(spec: EnvSpec) -> bool:
    listed = spec.namespace == "ALE" or spec.name.removesuffix("NoFrameskip").lower() in _games()
    return listed and spec.entry_point == "ale_py.env:AtariEnv"


def _maker(name: str, spec: EnvSpec) -> Code:
    if _is_stock_atari(spec):
        raise RefusedError(
            f"{name} skips a random number of frames, which the vector emulator cannot. "
            f"Use {spec.name}, {spec.name}NoFrameskip-v{spec.version} or ALE/{spec.name}-v5."
        )
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        import_extra("mujoco", extra="mujoco")
    # The spec travels with the task, so workers need not have registered the id.
    return partial(gymnasium.make, replace(spec, disable_env_checker=True))
