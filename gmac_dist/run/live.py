"""Keeps `status.json` and `report.html` current while a run goes on."""

import time
from collections.abc import Callable
from importlib import import_module
from time import monotonic
from typing import Any

from gmac_dist.config import RunSettings
from gmac_dist.run.folder import RunFolder

_STATUS_SECONDS = 2.0
_REPORT_SHARE = 0.02  # The most of a run's time that may go to drawing its report.


class LiveFiles:
    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        summary: Callable[[], dict[str, Any]],
        checkpoint_seconds: float,
    ) -> None:
        self._folder, self._settings, self._summary = folder, settings, summary
        # A run in a bucket sends its files with each checkpoint.
        self._least_interval = checkpoint_seconds * isinstance(folder.location, str)
        self._status_at: float | None = None
        self._report_due = 0.0

    def update_status(self) -> None:
        now = monotonic()
        if self._status_at is None or now - self._status_at >= _STATUS_SECONDS:
            interval = max(self._least_interval, now - (self._status_at or now))
            timing = {"written_at": time.time(), "interval": interval}
            self._folder.write_live(self._summary() | timing)
            self._status_at = now

    def update_report(self) -> None:
        if monotonic() >= self._report_due:
            import_module("gmac_dist.run.report")  # Only once, so it is not part of the cost.
            began = monotonic()
            self._folder.write_report(self._settings, self._summary())
            self._report_due = began + (monotonic() - began) / _REPORT_SHARE
