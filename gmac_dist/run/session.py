"""One segment of a run: training from its last checkpoint until it stops."""

import logging
import signal
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import asdict, replace
from math import inf
from time import monotonic
from typing import Any

from gmac_dist.distributed.backends import Backend
from gmac_dist.distributed.placement import describe
from gmac_dist.engine.job import Job
from gmac_dist.engine.learner import AnyLearner, Progress
from gmac_dist.engine.messages import EVAL_COLUMN
from gmac_dist.engine.tally import TARGET_WINDOW, Tally
from gmac_dist.errors import GmacError, LearnerLostError, RefusedError, TrainingError
from gmac_dist.heartbeat import CancelledError
from gmac_dist.networks.network import count_weights
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.command import AbandonedError, Command, MetricsRow
from gmac_dist.run.display import Display
from gmac_dist.run.files import CANNOT_WRITE
from gmac_dist.run.folder import LIMITS, RunFolder
from gmac_dist.run.live import LiveFiles
from gmac_dist.run.location import Run
from gmac_dist.run.logs import Row, columns, wandb_run
from gmac_dist.run.periodic_evaluation import PeriodicEvaluation
from gmac_dist.run.resume_options import kept_resources, resume_command
from gmac_dist.run.summary import BestSoFar, History, metrics_row, model_snapshot, summarize

_LOG_SECONDS = 1.0
_STOP_GRACE = 20.0  # Seconds for the update in hand to finish after a signal, at least.
_MOST_LEARNER_LOSSES = 5  # Without a new checkpoint in between.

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
        self._origin = command.began + folder.waited_seconds - self._history.seconds
        self._history.resumes += checkpoint.snapshot.state["steps"] > 0
        self._history.resources = kept_resources(backend.resources)
        self._steady_seconds, self._callback = command.steady_seconds, command.callback
        self._callback_error: BaseException | None = None
        self._best = BestSoFar(folder, job.spaces, self._history)
        self._losses, self._logged_steps = 0, self._saved_steps
        self._progress = Progress()
        interval = backend.resources.checkpoint_seconds
        self._live = LiveFiles(folder, job.settings, self._summary, interval)

    def run(self) -> Run:
        """However the segment ends, it saves what it can and writes a summary of what it saved."""
        settings, steps = self._job.settings, self._saved_steps
        weights = count_weights(self._checkpoint.snapshot.section("model"))
        self._display.say(
            f"{settings.title}: {settings.method}\n"
            f"Network: {self._job.network}, with {weights:,} weights\n"
            f"Sizes: {settings.sizes}\n"
            f"Running {describe(self._backend.placement)}\n"
            f"Writing to {self._folder.full_location()}"
            + (f", from step {steps:,}" if steps else "")
        )
        try:
            return self._train_and_finish()
        except OSError as error:
            if error.errno not in CANNOT_WRITE:
                raise
            raise TrainingError(
                f"Cannot write in {self._folder.path}: {error.strerror}. The checkpoint at step "
                f"{self._saved_steps:,} is intact."
            ) from None

    def _train_and_finish(self) -> Run:
        self._folder.mark_unfinished()
        try:
            self._roll_back()
            self._live.update_status()
            with self._open_wandb() as self._wandb, self._display:
                stopped_by = self._train_through_faults()
        except (AbandonedError, CancelledError):
            stopped_by = self._signal_name()
        except BaseException as error:
            with suppress(OSError):  # The first error is the one to tell.
                self._finish("callback" if error is self._callback_error else "error")
            if isinstance(error, RefusedError) and error is not self._callback_error:
                raise TrainingError(str(error)) from None
            raise
        return self._finish(stopped_by)

    @property
    def _saved_steps(self) -> int:
        return self._checkpoint.snapshot.state["steps"]

    def _open_wandb(self) -> AbstractContextManager[Any]:
        if not (where := self._backend.resources.wandb):
            return nullcontext()
        return wandb_run(
            where, self._history.run_id, str(self._folder.location), self._job.settings
        )

    @property
    def _now(self) -> float:
        return monotonic() - self._origin - self._backend.queued_seconds

    def _train_through_faults(self) -> str:
        while True:
            try:
                return self._launch_and_train()
            except LearnerLostError as error:
                self._recover(error)

    def _launch_and_train(self) -> str:
        self._interrupts.check()
        with (
            self._backend.launch(self._checkpoint.snapshot) as learner,
            closing(self._backend.evaluator()) as evaluator,
        ):
            parts = self._folder.logs, self._history, self._best, self._saved_steps
            self._evaluation = PeriodicEvaluation(self._job.settings, evaluator, *parts)
            self._interrupts.grace = _STOP_GRACE
            try:
                stopped_by = self._train(learner)
                self._save(learner)
            except BaseException:
                with suppress(GmacError, OSError):
                    if progress := learner.unreported():
                        self._take(progress, learner)
                    self._save(learner)
                raise
        return stopped_by

    def _train(self, learner: AnyLearner) -> str:
        interval = self._backend.resources.checkpoint_seconds
        save_at = self._now + interval
        while not (stopped_by := self._advance(learner)):
            if self._now >= save_at:
                self._live.update_report()
                self._save(learner)
                save_at = self._now + interval
        return stopped_by

    def _advance(self, learner: AnyLearner) -> str | None:
        """Train for one logging interval, and return the reason to stop if there is one."""
        limit, began = self._job.settings.seconds or inf, self._now
        progress = learner.advance(
            began, min(_LOG_SECONDS, limit - began), self._evaluation.pause_at
        )
        self._interrupts.grace = max(self._interrupts.grace, 3 * (self._now - began))
        row = self._take(progress, learner)
        if row and self._callback_stops(row, learner):
            return "callback"
        # A run that has reached its limit is finished, whatever else has happened.
        if self._evaluation_stops(progress, learner):
            return "target_score"
        if reached := progress.stopped_by:
            return reached
        if self._now >= limit or progress.tally.timed_seconds >= self._steady_seconds:
            return "seconds"
        return self._signal_name() if self._interrupts.received else None

    def _evaluation_stops(self, progress: Progress, learner: AnyLearner) -> bool:
        settings, tally, history = self._job.settings, progress.tally, self._history
        if not settings.evaluates or self._interrupts.received:
            return False
        self._evaluation.advance(tally, learner, self._now, last=bool(progress.stopped_by))
        return tally.reached_target(settings, history.eval_score)

    def _take(self, progress: Progress, learner: AnyLearner) -> Row | None:
        """Returns the row of metrics that it has logged, if there were new steps."""
        before, self._progress, row = self._progress.tally, progress, None
        if progress.tally.steps > before.steps:
            row = metrics_row(progress, before, self._now, self._job.metrics)
            if self._job.settings.evaluates:
                row = {**row, EVAL_COLUMN: self._history.eval_score}
            self._log(progress, row)
        for notice in progress.notices:
            log.warning(notice)
        if progress.printed:
            self._folder.logs.add_output(progress.printed)
        self._history.startup_seconds = self._history.startup_seconds or progress.first_step_at
        self._live.update_status()
        if progress.episodes and not self._job.settings.evaluates:
            self._best.offer(
                progress.tally.fair_score, lambda: model_snapshot(progress.tally, learner)
            )
        return row

    def _log(self, progress: Progress, row: Row) -> None:
        self._folder.logs.add_episodes(progress.episodes)
        self._folder.logs.add_staleness(progress.staleness)
        self._folder.logs.add_metrics(row)
        self._logged_steps = progress.tally.steps
        self._display.show(progress.tally, self._now, self._history.eval_score)
        if self._wandb:
            self._wandb.log({name: value for name, value in row.items() if value is not None})

    def _callback_stops(self, row: Row, learner: AnyLearner) -> bool:
        blank = dict.fromkeys(columns(self._job.metrics))
        given = MetricsRow(blank | dict(row), lambda: self._job.policy(learner.weights()))
        try:
            return bool(self._callback and self._callback(given))
        except BaseException as error:
            self._callback_error = error
            raise
        finally:
            given.expire()

    def _save(self, learner: AnyLearner) -> None:
        self._best.save()
        snapshot = learner.snapshot()
        # After a failed update the snapshot may be older than the checkpoint, and after a failed
        # write it may be ahead of the logs.
        if not self._saved_steps <= snapshot.state["steps"] <= self._logged_steps:
            return
        self._history.seconds = self._now
        self._folder.logs.commit()
        checkpoint = Checkpoint(snapshot, self._job.spaces, asdict(self._history))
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
        tally = Tally(**self._checkpoint.snapshot.state)
        self._history.eval_score = self._checkpoint.history.get("eval_score")
        self._folder.logs.cut_back(tally.steps, tally.updates, self._job.metrics)
        self._progress, self._logged_steps = replace(self._progress, tally=tally), tally.steps

    def _signal_name(self) -> str:
        received = self._interrupts.received or signal.SIGINT
        return "interrupt" if received is signal.SIGINT else received.name.lower()

    def _finish(self, stopped_by: str) -> Run:
        if stopped_by not in LIMITS:
            self._best.save()
            self._checkpoint = self._folder.read_checkpoint()  # A save may have been cut short.
            self._roll_back()
        self._folder.write_summary(summary := self._summary(stopped_by))
        self._folder.write_report(self._job.settings, summary)
        self._display.say(self._closing_message(summary))
        return Run(self._folder.location, summary)

    def _summary(self, stopped_by: str | None = None) -> dict[str, Any]:
        self._history.seconds = self._now
        return summarize(self._progress, self._history, self._backend.placement, stopped_by)

    def _closing_message(self, summary: dict[str, Any]) -> str:
        recent, count = self._progress.tally.score(TARGET_WINDOW), summary["episodes"]
        score = f"a score of {recent or 0:,.1f} over the last {min(count, TARGET_WINDOW)} episodes"
        if (evaluated := summary["eval_score"]) is not None:
            score = f"an evaluation score of {evaluated:,.1f}"
        elif not count:
            score = "no score yet"
        parts = self._job.settings, self._backend.resources, summary["steps"]
        return (
            f"Stopped by {summary['stopped_by'].replace('_', ' ')} after {summary['steps']:,} "
            f"steps and {summary['seconds']:,.0f} s, with {score}\n"
            f"Report: {self._folder.location_of('report.html')}\n"
            f"Resume: {resume_command(self._folder.location, *parts)}"
        )
