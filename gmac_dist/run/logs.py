"""A run's logs: append-only CSV files, TensorBoard events, and Weights & Biases.

Going back to a checkpoint drops the rows that came after it. People open the CSV files in
spreadsheets and save them again, so they are read by their content.
"""

import csv
import io
import logging
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gmac_dist.config import RunSettings
from gmac_dist.engine.messages import FIRST_COLUMNS, LAST_COLUMNS, Episode, Staleness
from gmac_dist.errors import import_extra, refusing
from gmac_dist.run.files import flush_to_disk, write_atomically

if TYPE_CHECKING:
    import pandas as pd

METRICS_FILE, EPISODES_FILE, EVENTS_FILE = "metrics.csv", "episodes.csv", "events.out.tfevents.0"
_STALENESS_FILE = "staleness.csv"
EVALUATIONS_FILE = "evaluations.csv"  # Only runs that evaluate have it.
OUTPUT_FILE = "output.log"  # Only runs whose environments print have it.
LOG_FILES = (
    *(METRICS_FILE, EPISODES_FILE, _STALENESS_FILE, EVALUATIONS_FILE, EVENTS_FILE, OUTPUT_FILE),
)
_MOST_OUTPUT_BYTES = 2**24
_EPISODE_COLUMNS = Episode._fields[:-1]  # Each number of its `info` gets a column.
_AS_WRITTEN = re.compile(r"[\w,]+\n[-+.,\deinfa\n]*")

Row = Mapping[str, float | None]

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """`steps` and `seconds` are those at which the weights were taken."""

    steps: int
    seconds: float
    mean: float
    std: float


def columns(metrics: Sequence[str]) -> list[str]:
    """The columns of `metrics.csv`, for a job with these metrics."""
    return [*FIRST_COLUMNS, *metrics, *LAST_COLUMNS]


def info_column(key: str, taken: Container[str]) -> str:
    """The column for a number from `info`: its key, unless that is no plain name or is `taken`."""
    if key.isidentifier() and key not in taken:
        return key
    return "info_" + re.sub(r"\W", "_", key)


def episode_column(key: str) -> str:
    return info_column(key, _EPISODE_COLUMNS)


def _headers(metrics: Sequence[str] = ()) -> dict[str, Sequence[str]]:
    """The columns of each log. The first of them always increases."""
    return {
        METRICS_FILE: columns(metrics),
        EPISODES_FILE: _EPISODE_COLUMNS,
        _STALENESS_FILE: Staleness._fields,
        EVALUATIONS_FILE: Evaluation._fields,
    }


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._columns: dict[str, list[str]] = {}  # As each file has them now.

    def begin(self, metrics: Sequence[str]) -> None:
        (self._folder / EVALUATIONS_FILE).unlink(missing_ok=True)
        for name, header in self._kept(metrics):
            write_atomically(self._folder / name, _csv([header]))
        (self._folder / EVENTS_FILE).unlink(missing_ok=True)

    def add_episodes(self, episodes: Iterable[Episode]) -> None:
        rows: list[dict[str, Any]] = [
            dict(zip(_EPISODE_COLUMNS, episode, strict=False), seconds=round(episode.seconds, 3))
            | {episode_column(key): number for key, number in episode.info.items()}
            for episode in episodes
        ]
        self._add_rows(EPISODES_FILE, rows)

    def add_staleness(self, updates: Iterable[Staleness]) -> None:
        self._append(_STALENESS_FILE, _csv(u._replace(mean=round(u.mean, 3)) for u in updates))

    def add_evaluation(self, evaluation: Evaluation, info: Mapping[str, float]) -> None:
        if not (self._folder / EVALUATIONS_FILE).exists():
            self._append(EVALUATIONS_FILE, _csv([Evaluation._fields]))
            self._columns[EVALUATIONS_FILE] = list(Evaluation._fields)
        numbers = {info_column(key, Evaluation._fields): mean for key, mean in info.items()}
        self._add_rows(EVALUATIONS_FILE, [evaluation._asdict() | numbers])

    def add_output(self, text: str) -> None:
        file = self._folder / OUTPUT_FILE
        if file.is_symlink():  # In someone else's run it might lead anywhere.
            file.unlink()
        if (room := _MOST_OUTPUT_BYTES - (file.stat().st_size if file.exists() else 0)) > 0:
            content = text.encode(errors="replace")
            self._append(
                OUTPUT_FILE, content + b"(The rest is left out.)\n" * (len(content) >= room)
            )

    def add_metrics(self, row: Row) -> None:
        from gmac_dist.run import events  # It imports Torch, which reading a run does not need.

        self._add_rows(METRICS_FILE, [row])
        known = {name: value for name, value in row.items() if value is not None}
        self._append(EVENTS_FILE, events.scalars(int(known.pop("steps")), known))

    def commit(self) -> None:
        for name in LOG_FILES:
            if (self._folder / name).exists():
                flush_to_disk(self._folder / name)

    def cut_back(self, steps: int, updates: int, metrics: Sequence[str]) -> None:
        """Drops the rows after a checkpoint, and restores each log's format. Call it first."""
        from gmac_dist.run import events

        for name, header in self._kept(metrics):
            file, last = self._folder / name, updates if name == _STALENESS_FILE else steps
            try:
                first, *rows = _lines(text := file.read_text("utf-8-sig"), name)
                rows = [row for row in rows if _first_number(row) <= last]
                if not _AS_WRITTEN.fullmatch(text) or text.partition("\n")[0] != first:
                    _set_aside(file)
            except (OSError, ValueError, csv.Error):
                first, rows, kept = ",".join(header), [], _set_aside(file)
                fate = f"cannot be read, and is kept as {kept.name}" if kept else "is missing"
                log.warning(f"{name} {fate}. A new one goes on from step {steps:,}.")
            content = "\n".join([first, *rows, ""]).encode()
            if file.is_symlink() or not file.exists() or file.read_bytes() != content:
                write_atomically(file, content)
            self._columns[name] = first.split(",")
        events.restart_after(self._folder / EVENTS_FILE, steps)

    def table(self, name: str) -> "pd.DataFrame":
        """The log as a table. It has no rows if the log is missing or cannot be read."""
        import pandas as pd  # It would add to every start.

        try:
            lines = _lines((self._folder / name).read_text("utf-8-sig"), name)
        except (OSError, ValueError, csv.Error):
            lines = [",".join(_headers()[name])]
        return pd.read_csv(io.StringIO("\n".join(lines)), dtype=None if lines[1:] else float)

    def _kept(self, metrics: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
        for name, header in _headers(metrics).items():
            if name != EVALUATIONS_FILE or (self._folder / name).exists():
                yield name, header

    def _add_rows(self, name: str, rows: Sequence[Row]) -> None:
        """An algorithm's own metrics and the numbers from `info` get columns as they turn up."""
        header = self._columns[name]
        if new := list(dict.fromkeys(key for row in rows for key in row if key not in header)):
            _, *earlier = (self._folder / name).read_text().splitlines()
            header += new
            lines = [",".join(header), *(line + "," * len(new) for line in earlier), ""]
            write_atomically(self._folder / name, "\n".join(lines).encode())
        self._append(name, _csv([list(map(row.get, header)) for row in rows]))

    def _append(self, name: str, content: bytes) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(content)


def _lines(text: str, name: str) -> list[str]:
    """The header and the whole rows of the log `name`, as we write them."""
    lines, needed, varies = text.split("\n"), _headers()[name], name != _STALENESS_FILE
    header = lines[0].split(",")
    ours = (header[: len(needed)] if varies else header) == list(needed)
    ours |= name == METRICS_FILE and header[0] == needed[0] and "lr" in header
    if not (ours and _AS_WRITTEN.fullmatch(text)):
        lines = _from_spreadsheet(text, name)
    commas = lines[0].count(",")
    if len(lines) > 1 and lines[-1].count(",") < commas:  # A crash has cut it short.
        lines.pop()
    if any(line.count(",") != commas for line in lines if line):
        raise ValueError("rows of other lengths than the header")
    return [lines[0], *sorted(filter(None, lines[1:]), key=_first_number)]


def _first_number(line: str) -> float:
    return float(line.partition(",")[0])


def _from_spreadsheet(text: str, log_name: str) -> list[str]:
    """Unknown columns are left out, unless the log's header varies by job."""
    needed, varies = _headers()[log_name], log_name != _STALENESS_FILE
    delimiter = next((mark for mark in ";\t" if mark in text), ",")
    table = (
        [cell.strip() for cell in row] for row in csv.reader(text.splitlines(), delimiter=delimiter)
    )
    header, *rows = dropwhile(lambda row: needed[0] not in row, filter(any, table))
    if rows and len(rows[-1]) < len(header):
        rows.pop()
    cells = [dict(zip(header, row, strict=True)) for row in rows]

    def number(cell: str) -> str:
        plain = cell.replace(",", "" if delimiter == "," else ".")
        if plain:
            float(plain)
        return plain.lower()

    columns = {name: [number(row.get(name, "")) for row in cells] for name in needed}
    for name in filter(str.isidentifier, header if varies else ()):
        with suppress(ValueError):  # Someone's notes.
            columns[name] = [number(row[name]) for row in cells]
    first = [needed[0], *header] if log_name == METRICS_FILE else needed
    names = [name for name in dict.fromkeys([*first, *columns]) if name in columns]
    return [",".join(names), *map(",".join, zip(*(columns[name] for name in names), strict=True))]


def _set_aside(file: Path) -> Path | None:
    """Renames a log that someone has changed, since it may hold their work."""
    if not file.is_symlink() and not (file.exists() and file.stat().st_size):
        return None
    names = (file.with_name(f"{file.name}.saved-{number}") for number in count(1))
    return file.rename(next(name for name in names if not name.exists()))


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def require_wandb() -> Any:
    return import_extra("wandb", extra="wandb")


@contextmanager
def wandb_run(where: str, run_id: str, name: str, settings: RunSettings) -> Iterator[Any]:
    """`where` is `project` or `entity/project`. Every segment of a run has the same `run_id`."""
    entity, _, project = where.rpartition("/")
    wandb = require_wandb()
    with refusing("Cannot log to Weights & Biases"):
        remote = wandb.init(
            entity=entity or None,
            project=project,
            id=run_id,
            name=name,
            config=settings.model_dump(),
            allow_val_change=True,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
    with remote:
        # Its own step may never fall, and ours does when a run goes back to a checkpoint.
        remote.define_metric("*", step_metric="steps")
        yield remote
