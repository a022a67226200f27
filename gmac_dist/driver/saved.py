"""Opening a stored run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal, Self, TypeVar, Unpack

from gmac_dist.agent.model import ActorCritic
from gmac_dist.agent.own import OwnParts
from gmac_dist.agent.policy import Policy
from gmac_dist.config import AnySettings, GameSettings, Request, Resources, Settings
from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.names import is_code
from gmac_dist.config.presets import Values
from gmac_dist.config.settings import ADDED_LATER
from gmac_dist.config.validation import require_known, validate
from gmac_dist.driver.jobs import job_for
from gmac_dist.envs.lookup import find_task
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder
from gmac_dist.training.job import Job
from gmac_dist.training.seams import Stateful

Which = Literal["latest", "best"]
_Settings = TypeVar("_Settings", Settings, GameSettings)


@dataclass(frozen=True)
class Stored(ABC):
    folder: RunFolder
    settings: AnySettings
    checkpoint: Checkpoint

    @property
    def steps(self) -> int:
        return self.checkpoint.snapshot.state["steps"]

    @abstractmethod
    def changed(self, changes: Values) -> tuple[Job, Resources]:
        """The job that would carry the run on with these settings, and where."""


@dataclass(frozen=True)
class StoredRun(Stored):
    settings: Settings
    model: ActorCritic
    consent: Consent

    @classmethod
    def open(cls, path: str | PathLike[str], consent: Consent, which: str = "latest") -> Self:
        folder = RunFolder(Path(path))
        settings = stored_settings(folder)
        _require_same_kind(settings, consent)
        checkpoint = read_checkpoint(folder, which)
        model = ActorCritic.seeded(checkpoint.spaces, settings, OwnParts.load(settings, consent))
        restore_model(model, checkpoint, folder)
        return cls(folder, settings, checkpoint, model, consent)

    def changed(self, changes: Values) -> tuple[Job, Resources]:
        wrappers = self.settings.wrappers
        if len(self.consent.given.get("wrappers", wrappers)) != len(wrappers):
            raise RefusedError(f"The run's wrappers cannot change from {wrappers}.")
        request = replace(Request.parse(self.settings.model_dump() | changes), consent=self.consent)
        return job_for(request, self.task(), "cpu"), request.resources

    def policy(self, seed: int | None = None) -> Policy:
        settings = self.settings.model_copy(update={} if seed is None else {"seed": seed})
        return Policy(self.model, self.checkpoint.spaces, settings)

    def task(self) -> Task:
        """The stored environment, or the one that the caller gave in its place."""
        settings = self.settings
        task = find_task(settings.env, self.consent, settings.env_kwargs, settings.wrappers)
        if task.spaces != self.checkpoint.spaces:
            raise RefusedError(
                f"{task.name} has {task.spaces}, but the run had {self.checkpoint.spaces}."
            )
        return task


def stored_settings(folder: RunFolder) -> Settings:
    if folder.holds_game():
        raise RefusedError(
            f"{folder.path} is a self-play run. It has a report of its own, and works with "
            "gmac resume, gmac eval, gmac play and gmac_dist.load_agent."
        )
    return read_whole_settings(folder, Settings, ADDED_LATER)


def read_whole_settings(folder: RunFolder, kind: type[_Settings], added_later: Values) -> _Settings:
    values = added_later | folder.read_settings()
    if missing := [name for name in kind.model_fields if name not in values]:
        raise RefusedError(f"{folder.config_file} is damaged: it lacks {', '.join(missing)}.")
    try:
        require_known(kind, values)
        return validate(kind, values)
    except RefusedError as error:
        raise RefusedError(f"{folder.config_file} is damaged: {error}") from None


def read_checkpoint(folder: RunFolder, which: str) -> Checkpoint:
    if which not in ("latest", "best"):
        raise RefusedError(f"checkpoint is {which!r}, but should be latest or best.")
    return folder.read_best() if which == "best" else folder.read_checkpoint()


def restore_model(model: Stateful, checkpoint: Checkpoint, folder: RunFolder) -> None:
    try:
        model.restore(checkpoint.snapshot.section("model"))
    except RuntimeError:
        raise RefusedError(
            f"The checkpoint does not fit the network and critic in {folder.config_file}."
        ) from None


def load(
    path: str | PathLike[str], *, checkpoint: Which = "latest", **code: Unpack[OwnCode]
) -> Policy:
    """A run's policy. Needs no Ray, no GPU and no environment.

    A network or critic of your own must be passed again, or be let run with `trust=True`.
    """
    return StoredRun.open(path, Consent.from_arguments(**code), checkpoint).policy()


def _require_same_kind(settings: Settings, consent: Consent) -> None:
    """The user's code may have moved since the run, but nothing can stand for a built-in part."""
    names = consent.names()
    for role in names.keys() & OwnParts._fields:
        given, stored = names[role], getattr(settings, role)
        if given != stored and not (is_code(given) and is_code(stored)):
            raise RefusedError(f"The run's {role} is {stored}, and cannot become {given}.")
