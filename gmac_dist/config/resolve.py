"""From what the user typed to complete, consistent settings."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from gmac_dist.config import registry
from gmac_dist.config.algo_settings import KNOWN, plain_value, resolve_algo_settings
from gmac_dist.config.combinations import machine_conflicts, method_conflicts
from gmac_dist.config.consent import ROLES, Consent
from gmac_dist.config.effects import Traits, refusal, without_effect
from gmac_dist.config.file import read_settings
from gmac_dist.config.many_envs import envs_for, sized_for
from gmac_dist.config.names import is_code
from gmac_dist.config.settings import ADDED_LATER, Resources, Settings, Values
from gmac_dist.config.validation import require_known, validate
from gmac_dist.errors import RefusedError

_FIELDS = frozenset(Settings.model_fields)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user asked for, each value checked on its own."""

    subject: ClassVar[str] = "env"

    given: Values
    resources: Resources
    consent: Consent
    chosen: frozenset[str] = frozenset()
    """The settings that the user chose, as opposed to those copied from a run's whole config."""

    @classmethod
    def parse(
        cls, values: Values, file: str | PathLike[str] | None = None, *, trust: bool = False
    ) -> Self:
        """`values` win over those in the settings `file`, whose code runs only on `trust`."""
        consent = Consent.of(values, trust)
        values = {name: v for name, v in values.items() if name not in ROLES} | consent.names()
        passed, chosen = set(values), set() if _is_whole(values) else set(values)
        if file is not None:
            in_file = read_settings(Path(file).expanduser())
            chosen |= in_file.keys() - (_FIELDS if _is_whole(in_file) else set())
            # A run's own config.yaml must repeat that run, whatever the presets have become.
            values = (ADDED_LATER if _is_whole(in_file) else {}) | in_file | values
        if "game" in values:
            raise RefusedError("A game is a setting of gmac selfplay. gmac train takes an env.")
        own = {}
        if is_code(str(values.get("algo"))):
            own = {
                name: plain_value(values.pop(name)) for name in list(values) if name not in KNOWN
            }
        require_known(Settings, values)
        if not values.get("env"):
            raise RefusedError("Name an environment, such as Pong or CartPole-v1.")
        given = validate(Settings, values).model_dump(exclude_unset=True)
        if own:
            given["algo_settings"] = given.get("algo_settings", {}) | own
        if "env_kwargs" in passed:
            consent = replace(consent, env_kwargs=given["env_kwargs"])
        return cls(given, validate(Resources, values), consent, frozenset(chosen))

    def but(self, **values: Any) -> Self:
        """A copy with more values from the caller, which must already be checked."""
        consent = Consent.of({**self.consent.given, **values}, self.consent.trust)
        consent = replace(consent, env_kwargs=values.get("env_kwargs", self.consent.env_kwargs))
        return replace(self, given=self.given | values | consent.names(), consent=consent)

    def as_values(self) -> Values:
        """What was asked for, as `parse` takes it and as JSON can hold it."""
        resources = self.resources.model_dump(mode="json", exclude_unset=True)
        return self.given | self.consent.labels() | resources

    def algorithm(self) -> tuple[Any, Values]:
        """The algorithm's class, and any settings in its name, as in `module:Name(weight=2)`."""
        if not is_code(name := self.given.get("algo", "ppo")):
            return registry.load(registry.ALGOS[name]), {}
        code = self.consent.load("algo", name)
        kind, keywords = (code.func, code.keywords) if isinstance(code, partial) else (code, {})
        if not (isinstance(kind, type) and issubclass(kind, registry.load(registry.ALGORITHM))):
            raise RefusedError(
                f"The algorithm {name} must be a class that derives from gmac_dist.PPO, "
                "gmac_dist.A2C or another gmac_dist.Algorithm."
            )
        return kind, keywords

    def resolve(
        self, device: str, *, images: bool, atari: bool, continuous: bool = False, cores: int = 0
    ) -> Settings:
        """Fill in the preset for a learner on `device`, and refuse senseless combinations.

        Given the `cores` that workers can use, the number of environments follows them.
        """
        preset = self.given.get("preset", "gpu" if device == "cuda" else "cpu")
        algorithm, keywords = self.algorithm()
        defaults = _common_defaults(preset, images, atari)
        if not images and preset != "paper":
            defaults |= algorithm.vector_defaults(continuous)
        if self.given.get("lstm") or is_code(self.given.get("network", "")):
            defaults.pop("torsos", None)  # An LSTM needs a shared one, and users expect one copy.
        defaults |= algorithm.defaults(preset, images)
        require_known(Settings, defaults)
        defaults |= self._implied(defaults)
        if preset != "paper":
            defaults |= self._sized(defaults, cores)
        batch_rule = defaults.pop("batch") if isinstance(defaults.get("batch"), str) else "round"
        own = resolve_algo_settings(algorithm, keywords | self.given.get("algo_settings", {}))
        values = defaults | self.given | {"algo_settings": own}
        settings = validate(Settings, values)
        if settings.send == "gradients" and settings.schedule != "sync":
            one_round = {"minibatch": None, "normalize_advantages": False}
            settings = settings.model_copy(update=one_round | self.given)
        settings = settings.model_copy(update=self._batch_shape(settings, batch_rule))
        conflicts = chain(algorithm.refusals(settings), method_conflicts(settings))
        for reason in chain(conflicts, machine_conflicts(settings.envs, self.resources)):
            raise RefusedError(reason)
        return settings

    def ignored(self, settings: Settings, traits: Traits) -> dict[str, str]:
        """The chosen settings that would have no effect, each with what to tell the user."""
        needs = without_effect(settings, self.resources, self.algorithm()[0].reads, traits)
        reasons = {name: refusal(name, needs[name]) for name in sorted(self.chosen & needs.keys())}
        asked = self.given.get("batch") if "batch" in self.chosen else None
        if asked not in (None, settings.batch) and "rollout" in self.given:
            reasons["batch"] = (
                f"Under {settings.schedule} a batch is {settings.envs} envs x {settings.rollout} "
                f"steps = {settings.batch}, so it cannot be {asked}. Set --rollout or --batch."
            )
        if settings.schedule == "async" and asked and asked < settings.rollout:
            reasons["batch"] = (
                f"A batch of {asked} steps cannot hold a rollout of {settings.rollout}. "
                "Raise --batch or lower --rollout."
            )
        return reasons

    def announce_adjustments(self, settings: Settings) -> None:
        if "batch" in self.chosen and self.given["batch"] not in (None, settings.batch):
            log.warning(
                f"The batch is rounded up to {settings.envs} envs x {settings.rollout} steps = "
                f"{settings.batch}, from {self.given['batch']}."
            )

    def _implied(self, defaults: Values) -> Values:
        """Defaults that follow from what was given."""
        given, target = self.given, defaults.get("critic_target", "lambda")
        if "n_step" in given or "lam" in given:
            target = "n-step" if "n_step" in given else "lambda"
        elif given.get("critic") == "none":
            target = "monte-carlo"
        target = given.get("critic_target", target)
        rollout = defaults.get("rollout", Settings.model_fields["rollout"].default)
        if target == "n-step":
            rollout = max(rollout, Settings(**given).n_step)
        elif target == "td" == defaults.get("critic_target") and not given.get("lstm"):
            rollout = 1
        implied = {"critic_target": target, "rollout": rollout}
        # A preset's pipelining gives way to settings that need on-policy rollouts.
        on_policy = given.get("send") == "gradients" or given.get("max_staleness") == 0
        if defaults.get("schedule") == "pipelined" and (on_policy or target == "monte-carlo"):
            implied["schedule"] = "sync"
        return implied

    def _sized(self, defaults: Values, cores: int) -> Values:
        """Defaults that follow from the number of environments, and that number."""
        given, asked = self.given, validate(Settings, defaults | {"batch": None} | self.given)
        envs = asked.envs
        if cores and "envs" not in given:
            envs = max(envs_for(cores, envs, asked.steps), self.resources.workers or 0)
        sized = sized_for(envs, defaults, asked.critic_target, given.get("rollout"))
        if not defaults.get("minibatch") and given.keys() & {"rollout", "batch"}:
            sized.pop("minibatch", None)  # Whoever sets A2C's batch means one step on all of it.
        if "eval_every" in given:
            sized.pop("eval_share", None)
        if asked.schedule != "async" or asked.whole_episodes:
            sized.pop("batch", None)
        elif "batch" in sized:
            sized["batch"] = max(sized["batch"], given.get("rollout", 0))
        return sized | {"envs": envs}

    def _batch_shape(self, settings: Settings, rule: str) -> Values:
        """Under `async`, `rule` gives the default batch: a `round`, a `chunk` or a `rollout`."""
        if settings.whole_episodes:
            return {}
        if settings.schedule == "async":
            steps = {"round": settings.chunk_limit, "rollout": settings.rollout, "chunk": None}
            return {"batch": self.given.get("batch", settings.batch or steps[rule])}
        rollout = settings.rollout
        if settings.batch and "rollout" not in self.given:
            rollout = math.ceil(settings.batch / settings.envs)
        return {"rollout": rollout, "batch": settings.envs * rollout}


def _common_defaults(preset: str, images: bool, atari: bool) -> Values:
    """What all algorithms share. Each adds its own in `Algorithm.defaults`."""
    values: Values
    if preset == "paper":
        values = {"network": "gmac", "steps": 50_000_000, "particles": 128, "critic_spread": 0.0}
        values["normalize_observations"] = not images
    elif images:
        values = {"network": "gmac", "steps": 10_000_000, "lam": 0.9}
    else:
        values = {"network": "mlp", "entropy_weight": 0.0}
    return values | {"preset": preset, "clip_rewards": atari, "normalize_rewards": not atari}


def with_batch_for(settings: Settings, workers: int) -> Settings:
    """Turns a batch of "one chunk" into steps, so that it stays fixed if the workers change."""
    if settings.schedule != "async" or settings.whole_episodes or settings.batch is not None:
        return settings
    return settings.model_copy(update={"batch": math.ceil(settings.chunk_limit / max(1, workers))})


def _is_whole(values: Values) -> bool:
    return _FIELDS.issubset({*values, *ADDED_LATER})
