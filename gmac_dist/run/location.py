"""A run at a path or a URL: its folder, and the `Run` that users get."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gmac_dist.run.files import url_scheme
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.logs import EPISODES_FILE, METRICS_FILE
from gmac_dist.run.remote import RemoteFolder

if TYPE_CHECKING:
    import pandas as pd


def run_folder(path: str | PathLike[str]) -> RunFolder:
    """The folder at a path or an s3:// URL. `RunFolder` itself refuses URLs."""
    return (RemoteFolder if url_scheme(Path(path)) == "s3" else RunFolder)(Path(path))


@dataclass(frozen=True)
class Run:
    """A run's folder and results, as `train`, `resume` and `self_play` return them."""

    path: Path | str
    """The run folder: a `Path`, or the URL of a run on S3."""
    summary: dict[str, Any]
    """What `summary.json` holds. Empty for a run that is going on, or was killed."""

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Opens an existing run folder. It runs none of the run's code."""
        with (folder := run_folder(path)).fetched("config.yaml", "summary.json"):
            folder.require_run()
            return cls(folder.location, folder.read_summary())

    @property
    def metrics(self) -> "pd.DataFrame":
        """The contents of `metrics.csv`: one row per logging interval."""
        return self._table(METRICS_FILE)

    @property
    def episodes(self) -> "pd.DataFrame":
        """The contents of `episodes.csv`: one row per training episode."""
        return self._table(EPISODES_FILE)

    def _table(self, name: str) -> "pd.DataFrame":
        with (folder := run_folder(self.path)).fetched(name):
            return folder.logs.table(name)
