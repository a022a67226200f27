"""A comparison's plan, as stored in its folder: every run with its resolved settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from gmac_dist.analysis.experiments.arms import label, shown
from gmac_dist.config.settings import ADDED_LATER
from gmac_dist.errors import RefusedError
from gmac_dist.run.files import write_atomically

STUDY_FILE = "study.json"


class Entry(BaseModel):
    """One arm on one environment."""

    arm: dict[str, Any]
    values: dict[str, Any]  # Every setting but the seed, with the machine's share.
    given: list[str] = []  # The settings that the user chose. The rest were defaults.

    def model_post_init(self, context: Any) -> None:
        self.values |= {name: v for name, v in ADDED_LATER.items() if name not in self.values}


class Study(BaseModel):
    format: Literal[1] = 1
    varied: list[str]
    episodes: int
    share: dict[str, Any]  # What every run gets, unless it is varied.
    seeds: list[int]
    entries: dict[str, Entry]  # By folder, relative to the study's.

    def runs(self) -> Iterator[tuple[str, int, Entry]]:
        """Goes seed by seed, so that a study that is stopped early has treated its arms alike."""
        for seed in self.seeds:
            for folder, entry in self.entries.items():
                yield f"{folder}/seed-{seed}", seed, entry

    def extended(self, more: "Study") -> "Study":
        """With the seeds, arms and environments of `more`, which must agree on the rest."""
        if (more.varied, more.episodes) != (self.varied, self.episodes):
            varied = ", ".join(self.varied) or "nothing"
            raise _another(f"it varies {varied} and evaluates {self.episodes} episodes")
        if not (common := self.entries.keys() & more.entries.keys()):
            raise _another("it has none of these environments and arms")
        for folder in common:
            old, new = self.entries[folder].values, more.entries[folder]
            for name in (
                name for name, value in new.values.items() if old.get(name, value) != value
            ):
                raise _another(
                    f"for {label(new.arm)} its {name} is {shown(old[name])}, "
                    f"not {shown(new.values[name])}"
                )
        seeds = sorted({*self.seeds, *more.seeds})
        return self.model_copy(update={"seeds": seeds, "entries": self.entries | more.entries})

    def write(self, folder: Path) -> None:
        write_atomically(folder / STUDY_FILE, self.model_dump_json(indent=1).encode())


def read_study(folder: Path) -> Study | None:
    file = folder / STUDY_FILE
    try:
        return Study.model_validate_json(file.read_bytes()) if file.exists() else None
    except ValidationError as error:
        raise RefusedError(f"{file} is damaged: {error.errors()[0]['msg']}.") from None


def _another(difference: str) -> RefusedError:
    return RefusedError(f"The folder holds another study: {difference}. Choose another --out.")
