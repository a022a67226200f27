"""`--init-from`: a new run that begins with another run's weights and normalisers."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from gmac_dist.config import Request, Settings
from gmac_dist.config.names import is_code
from gmac_dist.engine.job import UpdateRule
from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.location import run_folder
from gmac_dist.run.stored import fetched_weights, kind_of

# The weights mean something else under other values of these.
_OF_THE_TORSO = ("network", "torsos", "image_kinds", "grids", "normalize_observations")
_OF_THE_HEADS = ("lstm", "critic", "components", "action_std")
_NAMES = {
    "memory": "the LSTM",
    "actor": "the action head",
    "critic": "the critic",
    "algorithm": "the algorithm's own heads",
}
Arrays = dict[str, np.ndarray]

log = logging.getLogger(__name__)


def with_network_of_source(request: Request) -> Request:
    """Makes the source's network the default. Code that the source names is never taken over."""
    if not (location := request.given.get("init_from")):
        return request
    with (folder := run_folder(location)).fetched("config.yaml"):
        source = _settings_of(folder).model_dump()
    names = [name for name in (*_OF_THE_TORSO, *_OF_THE_HEADS) if not is_code(str(source[name]))]
    if source["critic"] == "none":  # It would rule out most algorithms.
        names.remove("critic")
    return replace(request, given={name: source[name] for name in names} | request.given)


def warm_start(rule: UpdateRule, settings: Settings, spaces: Spaces) -> None:
    """Loads what fits into a fresh `rule`. Its optimiser stays as it is."""
    assert settings.init_from
    with fetched_weights(settings.init_from, "latest") as folder:
        source, checkpoint = _settings_of(folder), folder.read_checkpoint()
    fresh, stored = rule.parts["model"].export(), checkpoint.snapshot.section("model")
    _require_same_torso(settings, spaces, source, checkpoint.spaces)
    if _shapes(fresh, "torso") != _shapes(stored, "torso"):
        raise RefusedError(f"The network's layers differ from those of {settings.init_from}.")
    unfit = {part for part in _NAMES if _shapes(fresh, part) != _shapes(stored, part)}
    if "memory" in unfit:
        unfit |= _NAMES.keys()
    if _action_sizes(spaces) != _action_sizes(checkpoint.spaces):
        unfit |= {"actor", *["critic"] * (settings.critic in ("q", "q-sa"))}
    same_rewards = all(
        getattr(settings, name) == getattr(source, name)
        for name in ("normalize_rewards", "clip_rewards")
    )
    own_critics = is_code(settings.critic) and is_code(source.critic)
    if not (same_rewards and (settings.critic == source.critic or own_critics)):
        unfit.add("critic")

    statistics = checkpoint.snapshot.section("statistics")
    if not same_rewards:
        stored = {n: array for n, array in stored.items() if not n.startswith("scaling.reward")}
        blank = rule.parts["statistics"].export()
        statistics |= {n: blank[n] for n in statistics if not n.startswith("observations/")}
    kept = {name: array for name, array in stored.items() if name.partition(".")[0] not in unfit}
    rule.parts["model"].restore(fresh | kept)
    rule.parts["statistics"].restore(statistics)

    afresh = [text for part, text in _NAMES.items() if part in unfit and _shapes(fresh, part)]
    log.warning(
        f"Starting from the weights of {settings.init_from} at step "
        f"{checkpoint.snapshot.state['steps']:,}."
        + f" What does not fit starts afresh: {', '.join(afresh)}."
        * bool(afresh)
    )


def _settings_of(folder: RunFolder) -> Settings:
    if (kind := kind_of(folder)).settings_type is not Settings:
        raise RefusedError(
            f"--init-from needs a run of gmac train, which {folder.location} is not."
        )
    return kind.read_settings(folder)


def _require_same_torso(settings: Settings, spaces: Spaces, source: Settings, had: Spaces) -> None:
    for name in _OF_THE_TORSO:
        ours, theirs = getattr(settings, name), getattr(source, name)
        if ours != theirs and not (is_code(str(ours)) and is_code(str(theirs))):
            raise RefusedError(
                f"{settings.init_from} has {name} = {theirs}, so its weights do not fit a run "
                f"with {ours}."
            )
    if not spaces.same_inputs(had):
        raise RefusedError(
            f"The network of {settings.init_from} reads {had.layout.describe()}, laid out as "
            f"{had.observation}. It cannot read {spaces.observation}."
        )


def _action_sizes(spaces: Spaces) -> list[Any]:
    return [(leaf.path, leaf.choices, leaf.size) for leaf in spaces.actions.leaves]


def _shapes(arrays: Arrays, part: str) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if name.startswith(f"{part}.")}
