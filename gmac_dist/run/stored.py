"""Opens a stored run. Each kind of job has its own subclass."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Literal, Self

from gmac_dist.config import Resources, RunSettings, registry
from gmac_dist.config.consent import Consent
from gmac_dist.config.settings import Values
from gmac_dist.config.validation import require_known, validate
from gmac_dist.engine.job import Job, Stateful
from gmac_dist.errors import RefusedError
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.location import run_folder

Which = Literal["latest", "best"]


@dataclass(frozen=True)
class Stored(ABC):
    description: ClassVar[str]
    """What such a run is, and which commands take it."""
    settings_type: ClassVar[type[RunSettings]]
    added_later: ClassVar[Values] = {}

    folder: RunFolder
    settings: RunSettings
    checkpoint: Checkpoint

    @classmethod
    def open(cls, path: str | PathLike[str], consent: Consent, which: str = "latest") -> Self:
        with fetched_weights(path, which) as folder:
            return cls.read(folder, consent, which)

    @classmethod
    def read(cls, folder: RunFolder, consent: Consent, which: str = "latest") -> Self:
        settings = cls.read_settings(folder)
        if which not in ("latest", "best"):
            raise RefusedError(f"checkpoint is {which!r}, but should be latest or best.")
        checkpoint = folder.read_best() if which == "best" else folder.read_checkpoint()
        return cls.build(folder, settings, checkpoint, consent)

    @classmethod
    def read_settings(cls, folder: RunFolder) -> Any:
        if (kind := kind_of(folder)) is not cls:
            raise RefusedError(f"{folder.location} is {kind.description}.")
        values = cls.added_later | folder.read_settings()
        if missing := [name for name in cls.settings_type.model_fields if name not in values]:
            raise RefusedError(f"{folder.config_file} is damaged: it lacks {', '.join(missing)}.")
        try:
            require_known(cls.settings_type, values)
            return validate(cls.settings_type, values)
        except RefusedError as error:
            raise RefusedError(f"{folder.config_file} is damaged: {error}") from None

    @classmethod
    @abstractmethod
    def build(
        cls, folder: RunFolder, settings: Any, checkpoint: Checkpoint, consent: Consent
    ) -> Self:
        """Builds the stored run, with its networks."""

    @property
    def steps(self) -> int:
        return self.checkpoint.snapshot.state["steps"]

    @abstractmethod
    def changed(self, changes: Values) -> tuple[Job, Resources]:
        """The job that would continue the run with these changes, and its machine settings."""

    @abstractmethod
    def evaluate(self, episodes: int, seed: int, device: str, **options: Any) -> dict[str, Any]:
        """Refuses those of the `options` that are for another kind of run."""


@contextmanager
def fetched_weights(path: str | PathLike[str], which: str) -> Iterator[RunFolder]:
    """The run's folder, with what `Stored.read` needs."""
    weights = "checkpoints/best.*" if which == "best" else "checkpoints/step-*"
    with (folder := run_folder(path)).fetched("config.yaml", weights):
        yield folder


def kind_of(folder: RunFolder) -> type[Stored]:
    folder.require_run()
    values, kinds = folder.read_settings(), registry.RUN_KINDS
    return registry.load(next((kinds[key] for key in kinds if key in values), kinds["env"]))


def restore_model(model: Stateful, arrays: dict[str, Any], folder: RunFolder) -> None:
    try:
        model.restore(arrays)
    except RuntimeError:
        raise RefusedError(
            f"The checkpoint does not fit the network and critic in {folder.config_file}."
        ) from None
