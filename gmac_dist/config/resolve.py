"""From what the user typed to complete, consistent settings."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from gmac_dist.config.consent import ROLES, Consent
from gmac_dist.config.file import read_settings
from gmac_dist.config.presets import Values, preset_values
from gmac_dist.config.settings import ADDED_LATER, Resources, Settings
from gmac_dist.errors import RefusedError, suggestion

_FIELDS = Settings.model_fields | Resources.model_fields
_NOTHING = {"none", "null", "~", "auto", ""}
_Model = TypeVar("_Model", bound=BaseModel)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user asked for, each value checked on its own."""

    given: Values
    resources: Resources
    consent: Consent

    @classmethod
    def parse(
        cls, values: Values, file: str | PathLike[str] | None = None, *, trust: bool = False
    ) -> Self:
        """`values` win over those in the settings `file`, whose code runs only on `trust`."""
        consent = Consent.of(values, trust)
        values = {name: v for name, v in values.items() if name not in ROLES} | consent.names()
        if file is not None:
            in_file = read_settings(Path(file).expanduser())
            # A run's own config.yaml must repeat that run, whatever the presets have become.
            whole = Settings.model_fields.keys() <= {*in_file, *ADDED_LATER}
            values = (ADDED_LATER if whole else {}) | in_file | values
        for name in values:
            if name not in _FIELDS:
                raise RefusedError(f"There is no setting {name!r}.{suggestion(name, _FIELDS)}")
        if not values.get("env"):
            raise RefusedError("Name an environment, such as Pong or CartPole-v1.")
        given = _validate(Settings, values).model_dump(exclude_unset=True)
        return cls(given, _validate(Resources, values), consent)

    def but(self, **values: Any) -> Self:
        """With more that the caller has passed, and that is already checked."""
        consent = Consent.of({**self.consent.given, **values}, self.consent.trust)
        return replace(self, given=self.given | values | consent.names(), consent=consent)

    def as_values(self) -> Values:
        """What was asked for, as `parse` takes it and as JSON can hold it."""
        return self.given | self.resources.model_dump(mode="json", exclude_unset=True)

    def resolve(self, device: str, *, images: bool, atari: bool) -> Settings:
        """Fill in the preset for a learner on `device`, and refuse senseless combinations."""
        preset = self.given.get("preset", "gpu" if device == "cuda" else "cpu")
        algo = self.given.get("algo", "ppo")
        defaults = preset_values(preset, algo, images=images, atari=atari)
        settings = Settings(**defaults | self.given)
        if settings.send == "gradients" and settings.schedule != "sync":
            one_round = {"minibatch": None, "normalize_advantages": False}
            settings = settings.model_copy(update=one_round | self.given)
        settings = settings.model_copy(update=self._batch_shape(settings))
        _check_combination(settings, self.resources, images)
        return settings

    def announce_adjustments(self, settings: Settings) -> None:
        if self.given.get("batch") not in (None, settings.batch):
            log.warning(
                f"{settings.schedule} takes one chunk from every worker, so a batch is "
                f"{settings.envs} envs x {settings.rollout} steps = {settings.batch}, "
                f"not {self.given['batch']}."
            )

    def _batch_shape(self, settings: Settings) -> Values:
        if settings.schedule == "async":
            unset = "batch" not in self.given and settings.algo != "a3c"
            return {"batch": settings.chunk_limit} if unset else {}
        rollout = settings.rollout
        if settings.batch and "rollout" not in self.given:
            rollout = math.ceil(settings.batch / settings.envs)
        return {"rollout": rollout, "batch": settings.envs * rollout}


def _check_combination(settings: Settings, resources: Resources, images: bool) -> None:
    if settings.algo != "ppo" and settings.epochs > 1:
        raise RefusedError(
            f"{settings.algo} has no correction for reusing a batch, so it cannot take "
            f"{settings.epochs} epochs. Use --epochs 1 or --algo ppo."
        )
    if settings.algo == "impala" and settings.send == "gradients":
        raise RefusedError(
            "impala corrects for old weights with the learner's newer ones, which a gradient "
            "worker does not have. Use --send rollouts, or --algo a3c."
        )
    if settings.send == "gradients" and settings.schedule != "sync" and settings.minibatch_rounds:
        raise RefusedError(
            "Gradient workers need --schedule sync for several epochs, minibatches or normalised "
            f"advantages, since every worker must join each round. Under {settings.schedule}, "
            "use --send rollouts, or --epochs 1 without the other two."
        )
    if settings.schedule == "pipelined" and settings.max_staleness == 0:
        raise RefusedError("pipelined data is always one update old, so max_staleness cannot be 0.")
    if settings.network in ("nature", "impala") and not images:
        raise RefusedError(
            f"The {settings.network} network needs uint8 images of at least 36 x 36, which "
            f"{settings.env} does not give. Use --network mlp or gmac."
        )
    if settings.lstm and settings.minibatch and settings.minibatch < settings.rollout:
        raise RefusedError(
            f"An LSTM trains on whole rollouts of a copy, so a minibatch of {settings.minibatch} "
            f"cannot hold one of {settings.rollout} steps. Raise --minibatch or lower --rollout."
        )
    if resources.workers and resources.workers > settings.envs:
        raise RefusedError(
            f"{resources.workers} workers cannot share {settings.envs} environment copies. "
            "Raise --envs or lower --workers."
        )
    if (
        resources.straggler_delay
        and resources.workers is not None
        and max(resources.stragglers) >= resources.workers
    ):
        raise RefusedError(
            f"Worker {max(resources.stragglers)} cannot be a straggler: there are "
            f"{resources.workers} workers, counted from 0."
        )
    if resources.workers == 0 and resources.address:
        raise RefusedError("--workers 0 runs without Ray, so it cannot take --address.")


def _validate(model: type[_Model], values: Mapping[str, Any]) -> _Model:
    own = {
        name: _blank_to_none(name, v) for name, v in values.items() if name in model.model_fields
    }
    try:
        return model(**own)
    except ValidationError as error:
        raise RefusedError("\n".join(map(_explain, error.errors()))) from None


def _blank_to_none(name: str, value: Any) -> Any:
    if not isinstance(value, str) or type(None) not in get_args(_FIELDS[name].annotation):
        return value
    words = _NOTHING - {"auto"} if name in ("address", "out", "wandb") else _NOTHING
    return None if value.strip().lower() in words else value


def _explain(problem: Mapping[str, Any]) -> str:
    name, value = problem["loc"][0], problem["input"]
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    choices = get_args(_FIELDS[name].annotation) if problem["type"] == "literal_error" else ()
    ending = "" if reason.endswith((".", "?")) else f".{suggestion(str(value), choices)}"
    return f"{name} is {value!r:.60}, but {reason}{ending}"
