"""A run as Python callers see it."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gmac_dist.runs.folder import RunFolder
from gmac_dist.runs.logs import EPISODES_FILE, METRICS_FILE

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]
    """What `summary.json` holds. Empty for a run that has never stopped."""

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        folder = RunFolder(Path(path))
        folder.require_run()
        return cls(folder.path, folder.read_summary())

    @property
    def metrics(self) -> "pd.DataFrame":
        """One row per logging interval."""
        return self._table(METRICS_FILE)

    @property
    def episodes(self) -> "pd.DataFrame":
        """One row per game."""
        return self._table(EPISODES_FILE)

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd  # It would add to every start.

        return pd.read_csv(self.path / name)
