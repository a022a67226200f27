"""The contents of `summary.json`, and of each row of `metrics.csv`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from statistics import fmean
from typing import Any
from uuid import uuid4

from gmac_dist.distributed import probe
from gmac_dist.distributed.placement import Placement, describe
from gmac_dist.engine.learner import AnyLearner, Progress
from gmac_dist.engine.messages import EVAL_COLUMN, Snapshot
from gmac_dist.engine.tally import TARGET_WINDOW, Tally
from gmac_dist.envs.spaces import Spaces
from gmac_dist.machine import peak_memory_mb
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.logs import Row, columns, info_column

_versions = cache(probe.versions)  # It reads all the source.


@dataclass
class History:
    """The driver's own counters, which checkpoints store."""

    seconds: float = 0.0
    startup_seconds: float | None = None
    learner_restarts: int = 0
    resumes: int = 0
    best_score: float | None = None
    eval_score: float | None = None  # The latest evaluation's mean.
    resources: dict[str, Any] = field(default_factory=dict)  # Those that a resumed run keeps.
    environment: str | None = None  # The task's identity.
    run_id: str = field(default_factory=lambda: uuid4().hex)


def metrics_row(progress: Progress, before: Tally, seconds: float, metrics: Sequence[str]) -> Row:
    """`metrics` are the job's."""
    tally, timed = progress.tally, progress.tally.timed_seconds - before.timed_seconds
    names = dict.fromkeys(name for update in progress.updates for name in update)
    measured = {
        **{name: fmean(u[name] for u in progress.updates if name in u) for name in names},
        **progress.diagnostics,
        "score": tally.score(),
        "steps_per_second": (tally.timed_steps - before.timed_steps) / timed if timed else None,
    }
    taken = {*columns(metrics), *measured, EVAL_COLUMN}
    measured |= {info_column(key, taken): mean for key, mean in tally.info().items()}
    return {
        "steps": tally.steps,
        "seconds": round(seconds, 3),
        **{name: v if v is None else float(f"{v:.6g}") for name, v in measured.items()},
        "updates": tally.updates,
        "episodes": tally.episodes,
        "dropped_steps": tally.dropped_steps,
        "workers": sum(worker["slots"] > 0 for worker in progress.workers),
        "restarted_slots": progress.restarted_slots,
    }


def summarize(
    progress: Progress, history: History, placement: Placement, stopped_by: str | None
) -> dict[str, Any]:
    """A run that is going on has no `stopped_by`."""
    tally = progress.tally
    # A run of one update is all warm-up.
    overall = tally.steps / (history.seconds - (history.startup_seconds or 0))
    memory = progress.peak_memory_mb | {"driver": peak_memory_mb()}
    return {
        "steps": tally.steps,
        "updates": tally.updates,
        "episodes": tally.episodes,
        "score": tally.score(),
        "recent_score": tally.score(TARGET_WINDOW),
        "eval_score": history.eval_score,
        "info": tally.info(),
        "best_score": history.best_score,
        "seconds": history.seconds,
        "startup_seconds": history.startup_seconds,
        "steps_per_second": tally.steps_per_second or overall,
        "staleness_mean": tally.staleness_mean,
        "staleness_max": tally.staleness_max,
        "staleness_counts": tally.staleness_counts,
        "dropped_steps": tally.dropped_steps,
        "workers_lost": tally.workers_lost,
        "learner_restarts": history.learner_restarts,
        "slot_moves": tally.slot_moves,
        "resumes": history.resumes,
        "stopped_by": stopped_by,
        "workers": len(progress.workers or placement.workers),
        "device": placement.learner.device,
        "learner_threads": placement.learner.threads,
        "placement": describe(placement),
        "worker_placement": progress.workers,
        "time_breakdown": {"learner": tally.learner_seconds, "workers": tally.worker_seconds},
        "bytes_per_step": {kind: n / tally.timed_steps for kind, n in tally.timed_bytes.items()},
        "gpu_use": tally.gpu_busy_seconds / tally.timed_seconds if tally.gpu_busy_seconds else None,
        "peak_memory_mb": {role: round(size) for role, size in memory.items()},
        "versions": _versions(),
        "hardware": progress.hardware,
    }


def model_snapshot(tally: Tally, learner: AnyLearner) -> Snapshot:
    """The learner's model alone, which is enough to play with."""
    arrays = {f"model/{name}": array for name, array in learner.weights().items()}
    return Snapshot(arrays, asdict(tally))


class BestSoFar:
    """Keeps the weights with the best score so far, and writes them with each checkpoint."""

    def __init__(self, folder: RunFolder, spaces: Spaces, history: History) -> None:
        self._folder, self._spaces, self._history = folder, spaces, history
        self._record = history.best_score
        self._unsaved: Snapshot | None = None

    def offer(self, score: float | None, snapshot: Callable[[], Snapshot]) -> None:
        if score is not None and (self._record is None or score >= self._record):
            self._record, self._unsaved = score, snapshot()

    def save(self) -> None:
        if self._unsaved:
            self._folder.write_best(Checkpoint(self._unsaved, self._spaces))
            self._history.best_score, self._unsaved = self._record, None
