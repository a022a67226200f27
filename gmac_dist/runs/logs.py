"""The append-only logs. A checkpoint records their lengths, and recovery cuts them back to it."""

import csv
import io
import os
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from gmac_dist.errors import RefusedError
from gmac_dist.runs.files import flush_to_disk
from gmac_dist.training.messages import Episode, Staleness

METRICS_FILE, EPISODES_FILE, EVENTS_FILE = "metrics.csv", "episodes.csv", "events.out.tfevents.0"
_STALENESS_FILE = "staleness.csv"
LOG_FILES = (METRICS_FILE, EPISODES_FILE, _STALENESS_FILE, EVENTS_FILE)
Row = Mapping[str, float | None]


def columns(metrics: Sequence[str]) -> list[str]:
    """Of `metrics.csv`, for a job with these metrics."""
    counters = ["updates", "episodes", "dropped_steps", "workers", "restarted_slots"]
    return ["steps", "seconds", "lr", "staleness", *metrics, "score", "steps_per_second", *counters]


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def begin(self, metrics: Sequence[str]) -> None:
        self.cut_back(dict.fromkeys(LOG_FILES, 0))
        self._append(METRICS_FILE, _csv([columns(metrics)]))
        self._append(EPISODES_FILE, _csv([Episode._fields]))
        self._append(_STALENESS_FILE, _csv([Staleness._fields]))
        self._append(EVENTS_FILE, _record(file_version="brain.Event:2"))

    def add_episodes(self, episodes: Iterable[Episode]) -> None:
        rows = (episode._replace(seconds=round(episode.seconds, 3)) for episode in episodes)
        self._append(EPISODES_FILE, _csv(rows))

    def add_staleness(self, updates: Iterable[Staleness]) -> None:
        self._append(_STALENESS_FILE, _csv(u._replace(mean=round(u.mean, 3)) for u in updates))

    def add_metrics(self, row: Row) -> None:
        # A run keeps the columns that it began with.
        with (self._folder / METRICS_FILE).open(newline="") as file:
            names = next(csv.reader(file))
        self._append(METRICS_FILE, _csv([list(map(row.get, names))]))
        known = {name: value for name, value in row.items() if value is not None}
        step = known.pop("steps")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in known.items()]
        self._append(EVENTS_FILE, _record(step=step, summary=Summary(value=values)))

    def commit(self) -> dict[str, int]:
        """Get the logs onto the disk, and return their lengths."""
        for name in LOG_FILES:
            flush_to_disk(self._folder / name)
        return {name: (self._folder / name).stat().st_size for name in LOG_FILES}

    def verify(self, lengths: Mapping[str, int]) -> None:
        for name in LOG_FILES:
            file = self._folder / name
            if file.is_symlink():
                raise RefusedError(f"{file} is a link, and resuming would write through it.")
            if name != EVENTS_FILE and (not file.exists() or file.stat().st_size < lengths[name]):
                raise RefusedError(f"{file} is missing, or shorter than its checkpoint says.")

    def cut_back(self, lengths: Mapping[str, int]) -> None:
        for name in LOG_FILES:
            file = self._folder / name
            # The events repeat metrics.csv, so a run does not depend on having them all.
            whole = file.exists() and file.stat().st_size >= lengths[name]
            file.touch()
            os.truncate(file, lengths[name] if whole else 0)

    def _append(self, name: str, content: bytes) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(content)


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _record(**fields: object) -> bytes:
    """A framed TensorBoard event. The library's writers cannot append to a file."""
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
