"""From what the user typed to complete, consistent settings."""

import logging
import math
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

from gmac_dist.config.combinations import machine_conflicts, method_conflicts
from gmac_dist.config.consent import ROLES, Consent
from gmac_dist.config.file import read_settings
from gmac_dist.config.presets import Values, preset_values
from gmac_dist.config.settings import ADDED_LATER, Resources, Settings
from gmac_dist.config.validation import require_known, validate
from gmac_dist.errors import RefusedError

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
        if "game" in values:
            raise RefusedError("A game is a setting of gmac selfplay. gmac train takes an env.")
        require_known(Settings, values)
        if not values.get("env"):
            raise RefusedError("Name an environment, such as Pong or CartPole-v1.")
        given = validate(Settings, values).model_dump(exclude_unset=True)
        return cls(given, validate(Resources, values), consent)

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
        settings = Settings(**defaults | self._implied(defaults) | self.given)
        if settings.send == "gradients" and settings.schedule != "sync":
            one_round = {"minibatch": None, "normalize_advantages": False}
            settings = settings.model_copy(update=one_round | self.given)
        settings = settings.model_copy(update=self._batch_shape(settings))
        conflicts = method_conflicts(settings, images)
        for reason in chain(conflicts, machine_conflicts(settings.envs, self.resources)):
            raise RefusedError(reason)
        return settings

    def announce_adjustments(self, settings: Settings) -> None:
        if self.given.get("batch") not in (None, settings.batch):
            log.warning(
                f"{settings.schedule} takes one chunk from every worker, so a batch is "
                f"{settings.envs} envs x {settings.rollout} steps = {settings.batch}, "
                f"not {self.given['batch']}."
            )

    def _implied(self, defaults: Values) -> Values:
        """Defaults that follow from what was given."""
        given, target = self.given, defaults.get("critic_target", "lambda")
        if "n_step" in given or "lam" in given:
            target = "n-step" if "n_step" in given else "lambda"
        elif given.get("critic") == "none":
            target = "monte-carlo"
        target, rollout = given.get("critic_target", target), defaults["rollout"]
        if target == "n-step":
            rollout = max(rollout, Settings(**given).n_step)
        elif target == "td" and given.get("algo") == "actor-critic" and not given.get("lstm"):
            rollout = 1
        return {"critic_target": target, "rollout": rollout}

    def _batch_shape(self, settings: Settings) -> Values:
        if settings.whole_episodes:
            return {}
        if settings.schedule == "async":
            unset = "batch" not in self.given and settings.algo != "a3c"
            return {"batch": settings.chunk_limit} if unset else {}
        rollout = settings.rollout
        if settings.batch and "rollout" not in self.given:
            rollout = math.ceil(settings.batch / settings.envs)
        return {"rollout": rollout, "batch": settings.envs * rollout}
