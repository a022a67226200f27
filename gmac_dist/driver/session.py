"""One sitting of a run: from its last checkpoint until it stops."""

import errno
import logging
import shlex
import signal
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from time import monotonic
from typing import Any

from gmac_dist.driver.best import BestSoFar
from gmac_dist.driver.command import Command
from gmac_dist.driver.signals import AbandonedError
from gmac_dist.driver.summary import History, metrics_row, summarize
from gmac_dist.errors import RefusedError, TrainingError
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.display import Display
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runs.logs import Row, columns
from gmac_dist.runs.run import Run
from gmac_dist.runs.wandb_log import wandb_run
from gmac_dist.runtime.backends import AnyLearner, Backend
from gmac_dist.runtime.learner_actor import LearnerLostError
from gmac_dist.runtime.placement import describe
from gmac_dist.training.job import Job
from gmac_dist.training.learner import Progress
from gmac_dist.training.tally import TARGET_WINDOW, Tally

_LOG_SECONDS = 1.0
_STOP_GRACE = 20.0  # Seconds for the update in hand to finish after a signal.
_MOST_LEARNER_LOSSES = 5  # Without a new checkpoint in between.
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
log = logging.getLogger(__name__)


class Session:
    """The job must have been placed on the backend, and the folder must be locked."""

    def __init__(
        self,
        job: Job,
        backend: Backend,
        folder: RunFolder,
        checkpoint: Checkpoint,
        command: Command,
    ) -> None:
        self._job, self._backend, self._folder, self._checkpoint = job, backend, folder, checkpoint
        self._interrupts, self._display = command.interrupts, Display(job.settings, command.quiet)
        self._history = History(**checkpoint.history)
        self._origin = command.began - self._history.seconds
        self._history.resumes += checkpoint.snapshot.state["steps"] > 0
        self._steady_seconds, self._callback = command.steady_seconds, command.callback
        self._callback_error: Exception | None = None
        self._best = BestSoFar(folder, job.spaces, self._history)
        self._losses = 0
        self._progress = Progress()

    def run(self) -> Run:
        settings, steps = self._job.settings, self._checkpoint.snapshot.state["steps"]
        self._display.say(
            f"{settings.title}: {settings.method}\n"
            f"Running {describe(self._backend.placement)}\nWriting to {self._folder.path}"
            + (f", from step {steps:,}" if steps else "")
        )
        try:
            with self._open_wandb() as self._wandb, self._display:
                stopped_by = self._train_through_faults()
            run = self._finish(stopped_by)
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:
                raise
            raise TrainingError(
                f"Cannot write in {self._folder.path}: {error.strerror}. The checkpoint at step "
                f"{self._checkpoint.snapshot.state['steps']:,} is intact."
            ) from None
        if self._callback_error:
            raise self._callback_error
        return run

    def _open_wandb(self) -> AbstractContextManager[Any]:
        if not (where := self._backend.resources.wandb):
            return nullcontext()
        return wandb_run(where, self._history.run_id, str(self._folder.path), self._job.settings)

    @property
    def _now(self) -> float:
        return monotonic() - self._origin - self._backend.queued_seconds

    def _train_through_faults(self) -> str:
        self._roll_back()
        try:
            while True:
                try:
                    return self._launch_and_train()
                except LearnerLostError as error:
                    self._recover(error)
        except AbandonedError:
            self._checkpoint = self._folder.read_checkpoint()  # A save may have been under way.
            self._roll_back()
            return self._signal_name()
        except (TrainingError, RefusedError) as error:
            self._finish("error")
            raise TrainingError(str(error)) from None

    def _launch_and_train(self) -> str:
        self._interrupts.check()
        with self._backend.launch(self._checkpoint.snapshot) as learner:
            self._interrupts.grace = _STOP_GRACE
            save_at = self._now + self._backend.resources.checkpoint_seconds
            while not (stopped_by := self._advance(learner)):
                if self._now >= save_at:
                    self._save(learner)
                    save_at = self._now + self._backend.resources.checkpoint_seconds
            self._save(learner)
        return stopped_by

    def _advance(self, learner: AnyLearner) -> str | None:
        """Train for one logging interval, and return the reason to stop if there is one."""
        limit, before = self._job.settings.seconds or float("inf"), self._progress.tally
        self._progress = progress = learner.advance(self._now, min(_LOG_SECONDS, limit - self._now))
        for notice in progress.notices:
            log.warning(notice)
        self._history.startup_seconds = self._history.startup_seconds or progress.first_step_at
        if progress.episodes:
            self._best.consider(progress.tally, learner)
        if progress.tally.steps > before.steps:
            self._log(progress, row := metrics_row(progress, before, self._now))
            if self._callback_stops(row):
                return "callback"
        if self._interrupts.received:
            return self._signal_name()
        out_of_time = self._now >= limit or progress.tally.timed_seconds >= self._steady_seconds
        return progress.stopped_by or ("seconds" if out_of_time else None)

    def _log(self, progress: Progress, row: Row) -> None:
        self._folder.logs.add_episodes(progress.episodes)
        self._folder.logs.add_staleness(progress.staleness)
        self._folder.logs.add_metrics(row)
        self._display.show(progress.tally, self._now)
        if self._wandb:
            self._wandb.log({name: value for name, value in row.items() if value is not None})

    def _callback_stops(self, row: Row) -> bool:
        try:
            blank = dict.fromkeys(columns(self._job.metrics))
            return bool(self._callback and self._callback(blank | dict(row)))
        except Exception as error:
            self._callback_error = error  # Raised once the run is saved.
            return True

    def _save(self, learner: AnyLearner) -> None:
        snapshot = learner.snapshot()
        self._best.save()
        self._history.seconds = self._now
        lengths, history = self._folder.logs.commit(), asdict(self._history)
        checkpoint = Checkpoint(snapshot, self._job.spaces, lengths, history)
        self._folder.write_checkpoint(checkpoint)
        self._checkpoint, self._losses = checkpoint, 0

    def _recover(self, error: LearnerLostError) -> None:
        self._interrupts.grace = 0
        self._interrupts.check()
        self._losses += 1
        if self._losses == _MOST_LEARNER_LOSSES:
            raise TrainingError(f"The learner was lost {self._losses} times in a row: {error}")
        self._roll_back()
        self._history.learner_restarts += 1
        log.warning(f"The learner was lost. Restarting from step {self._progress.tally.steps:,}.")
        self._backend.place(self._job, degraded=True)

    def _roll_back(self) -> None:
        self._folder.logs.cut_back(self._checkpoint.log_lengths)
        self._progress = Progress(Tally(**self._checkpoint.snapshot.state))

    def _signal_name(self) -> str:
        return "sigterm" if self._interrupts.received is signal.SIGTERM else "interrupt"

    def _finish(self, stopped_by: str) -> Run:
        self._history.seconds = self._now
        summary = summarize(self._progress, self._history, self._backend.placement, stopped_by)
        self._folder.write_summary(summary)
        self._folder.write_report(self._job.settings, summary)
        if stopped_by != "error":
            self._display.say(self._farewell(summary))
        return Run(self._folder.path, summary)

    def _farewell(self, summary: dict[str, Any]) -> str:
        recent, games = self._progress.tally.score(TARGET_WINDOW), summary["episodes"]
        score = f"a score of {recent or 0:,.1f} over the last {min(games, TARGET_WINDOW)} episodes"
        command = ["gmac", "resume", str(self._folder.path)]
        if summary["steps"] >= self._job.settings.steps:
            command += ["--steps", str(2 * summary["steps"])]
        if self._backend.resources.address:
            command += ["--address", self._backend.resources.address]
        return (
            f"Stopped by {summary['stopped_by'].replace('_', ' ')} after {summary['steps']:,} "
            f"steps and {summary['seconds']:,.0f} s, with {score if games else 'no score yet'}\n"
            f"Report: {self._folder.report_file}\nResume: {shlex.join(command)}"
        )
