"""`gmac status`: a run's progress and its workers' health, as text."""

import time
from datetime import timedelta
from os import PathLike
from typing import Any

from gmac_dist.errors import RefusedError
from gmac_dist.run.folder import LIMITS
from gmac_dist.run.location import run_folder

_LEAST_SILENCE = 30.0  # Seconds without news, after which a run may have been killed.


def read_status(path: str | PathLike[str]) -> dict[str, Any]:
    """The run's summary so far, with its `state`. It takes no lock, and runs none of its code."""
    with (folder := run_folder(path)).fetched("config.yaml", "*.json"):
        if (folder.path / "study.json").exists():
            raise RefusedError(
                f"{folder.path} is a study. Name one of its runs, or use gmac report."
            )
        folder.require_run()
        settings, summary, live = folder.read_settings(), folder.read_summary(), folder.read_live()
    about = {"title": settings.get("env") or settings.get("game"), "limit": settings.get("steps")}
    if summary:
        return (
            summary
            | about
            | {"state": "finished" if summary["stopped_by"] in LIMITS else "stopped"}
        )
    if not live:
        return about | {"state": "unknown"}
    age = max(0.0, time.time() - live["written_at"])
    patience = max(_LEAST_SILENCE, 3 * live["interval"])
    return live | about | {"state": "running" if age < patience else "silent", "age": age}


def describe_status(status: dict[str, Any]) -> str:
    heading = f"{_printable(status['title'])}: {_state(status)}"
    if "steps" not in status:
        return heading
    scores = {"Score": status["recent_score"], "evaluation": status.get("eval_score")}
    scores |= status.get("info", {})
    return "\n".join(
        [
            heading,
            f"{status['steps']:,} of {int(status['limit']):,} steps in "
            f"{timedelta(seconds=round(status['seconds']))}, "
            f"at {_number(status['steps_per_second'], ',.0f')} steps/s",
            ", ".join(
                f"{_printable(name)} {_number(score, ',.4g')}"
                for name, score in scores.items()
                if score is not None or name == "Score"
            ),
            f"Workers lost: {status['workers_lost']}. "
            f"Learner restarts: {status['learner_restarts']}. "
            f"Steps dropped as stale: {status['dropped_steps']:,}.",
            _worker_table(status["worker_placement"]),
        ]
    )


def _state(status: dict[str, Any]) -> str:
    match status["state"]:
        case "running":
            return f"running, as of {status['age']:.0f} s ago"
        case "silent":
            age = timedelta(seconds=round(status["age"]))
            return f"no news for {age}. It was killed, or it is waiting for its workers."
        case "unknown":
            return "it has not finished, and has not reported any progress."
    return f"{status['state']} by {status['stopped_by'].replace('_', ' ')}"


def _worker_table(workers: list[dict[str, Any]]) -> str:
    if not workers:
        return "It has no workers, and runs in one process."
    rows = [["worker", "node", "pid", "envs", "steps/s", "staleness", "restarts"]]
    for place, worker in enumerate(workers):
        rate, staleness = worker.get("steps_per_second"), worker.get("staleness")
        cells = worker.get("number", place), worker["host"], worker["pid"] or "starting"
        figures = _number(rate, ",.0f"), _number(staleness, ".2f"), worker.get("restarts", "-")
        rows.append([*map(_printable, (*cells, worker["slots"], *figures))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n" + "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _printable(value: object) -> str:
    """Someone else's run must not send control codes to the terminal."""
    return "".join(filter(str.isprintable, str(value)))
