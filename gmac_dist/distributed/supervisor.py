"""Keeps a run supplied with workers. It replaces lost ones, or moves their environments."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

import ray
from ray import ObjectRef
from ray.exceptions import RayError

from gmac_dist.config import Resources
from gmac_dist.distributed.aggregator_handle import AggregatorHandle, Aggregators
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.inbox import Inbox
from gmac_dist.distributed.load_balancer import Assignment, LoadBalancer
from gmac_dist.distributed.nodes import is_gone
from gmac_dist.distributed.placement import Allocation, Placement
from gmac_dist.distributed.scaler import WorkerScaler
from gmac_dist.distributed.transport import Failure
from gmac_dist.distributed.worker_actor import WorkerActor, spawn
from gmac_dist.distributed.worker_handle import Call, WorkerHandle
from gmac_dist.engine.job import Job
from gmac_dist.engine.pool import PoolLog
from gmac_dist.errors import TrainingError

# The run gives up on a worker that fails this often in a row, each time soon after starting.
_MOST_EARLY_FAILURES = 4
_MOST_PATIENCE = 8  # Times the worker timeout.
_NOTICE_SECONDS = 30.0  # Of silence.
_LISTENING_SECONDS = 3.0
_CLOSE_SECONDS = 15.0  # For the workers to finish their environments' calls, and close them.
# A failure within this many seconds of work is early. The limit is lower for a kill from outside,
# which says little about the environment.
_EARLY_FAILURE_SECONDS = {"killed": 2.0, "failed": 60.0}
# Seconds that environments wait for their worker to start, before they move to others.
_START_GRACE = {"first": 60.0, "replacement": 12.0}
_LONGEST_WITHOUT_WORKERS = 1800.0
_HANG_CHECK_SECONDS = 0.25


class Supervisor:
    """Without a `scaler`, the workers are alike and their number is fixed."""

    def __init__(
        self,
        job: Job,
        bundle: JobBundle,
        generation: int,
        placement: Placement,
        resources: Resources,
        scaler: WorkerScaler | None,
        inbox: Inbox,
    ) -> None:
        self._bundle = ray.put(bundle)
        self._learner = ray.get_runtime_context().current_actor
        self._resources, self._scaler = resources, scaler
        self._timeout = resources.worker_timeout
        self._inbox = inbox
        # Taking environments from a straggler would undo the experiment that it is there for.
        steady = not (resources.straggler_delay or job.needs.uneven)
        balance = scaler is not None and resources.rebalance and steady
        self._balancer = LoadBalancer(job.settings.envs, generation, balance)
        self._first = generation
        self._handles: dict[int, WorkerHandle] = {}
        self._numbers, self._actor_ids = count(), count()
        self._aggregators = Aggregators(
            job.schedule, placement.learner.node, self._bundle, self._inbox, self._actor_ids
        )
        self._log, self._restarts = PoolLog(), Counter[int]()
        self._said: set[str] = set()  # Several workers may give the same notice.
        self._closing: tuple[list[ObjectRef], float] | None = None
        self._had_workers_at = self._looked_at = self._listening_since = monotonic()
        self._aggregators.cover(placement.workers)  # First, so that they do not queue to start.
        for allocation in placement.workers:
            self._start(
                next(self._numbers), allocation, Assignment(allocation.threads), self._timeout
            )
        self._balancer.review([handle.assignment for handle in self._handles.values()], monotonic())
        for handle in self._handles.values():  # They build while the learner sets itself up.
            handle.queue_assignment()

    @property
    def generation(self) -> int:
        return self._balancer.generation

    @property
    def settled(self) -> bool:
        holders = [handle for handle in self._handles.values() if handle.assignment.env_ids]
        return bool(holders) and all(handle.ready for handle in holders)

    def idle(self) -> list[int]:
        self._scale_up()
        assignments = [h.assignment for h in self._handles.values() if self._is_available(h)]
        if self._balancer.review(assignments, monotonic()):
            shares = ", ".join(str(len(assignment.env_ids)) for assignment in assignments)
            self._log.notices.append(f"Environments per worker, rebalanced by speed: {shares}.")
        for handle in self._handles.values():
            if handle.pending is None and handle.needs_assigning:
                self._log.slot_moves += handle.first_result_at is not None
                handle.queue_assignment()
        return [n for n, h in self._handles.items() if h.pending is None and h.assignment.env_ids]

    def describe(self) -> list[dict[str, Any]]:
        return [
            vars(handle.allocation)
            | {"number": number, "pid": handle.pid, "restarts": self._restarts[number]}
            | {"first_slot": handle.assignment.env_ids.start}
            | {"slots": len(handle.assignment.env_ids) * handle.ready}
            for number, handle in self._handles.items()
        ]

    def take_log(self) -> PoolLog:
        log, self._log = self._log, PoolLog()
        return log

    def take_report(self, actor_ids: Sequence[int]) -> bool:
        """Notes that these actors have made progress. Returns whether workers are to give up."""
        actors: list[WorkerHandle | AggregatorHandle] = [*self._handles.values()]
        progressed = set(actor_ids)
        for handle in (*actors, *self._aggregators.values()):
            if handle.actor_id in progressed:
                handle.note_progress()
        return self._closing is not None

    def wind_down(self) -> bool:
        """Tells the workers to close their environments. Returns soon, with whether all have."""
        if self._closing is None:
            handles = self._handles.values()
            slowest = max((handle.longest_silence for handle in handles), default=0)
            deadline = monotonic() + _CLOSE_SECONDS + slowest
            self._closing = [handle.actor.close.remote() for handle in handles], deadline
        calls, deadline = self._closing
        still_open = calls and ray.wait(calls, num_returns=len(calls), timeout=0.1)[1]
        if over := not still_open or monotonic() > deadline:
            self.close()
        return over

    def close(self) -> None:
        for aggregator in self._aggregators.values():
            ray.kill(aggregator.actor)
        for handle in self._handles.values():
            ray.kill(handle.actor)

    def _note_setup(self, handle: WorkerHandle, pid: int | None) -> None:
        """A node starts only a few processes at a time, so one start is progress for the rest."""
        if handle.doing(Call.START):
            for other in self._handles.values():
                if other.doing(Call.START) and other.allocation.node == handle.allocation.node:
                    other.progress_at = monotonic()
        handle.note_setup(pid)

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._log.notices.append(notice)

    def _replace_hung(self) -> None:
        if (now := monotonic()) - self._looked_at < _HANG_CHECK_SECONDS:
            return
        # No report gets through during a long update, so wait for the delayed ones first.
        if now - self._looked_at > _LISTENING_SECONDS:
            self._listening_since = now
        self._looked_at = now
        if now - self._listening_since < _LISTENING_SECONDS:
            return
        unheard = self._replace_hung_aggregators()
        for number, handle in list(self._handles.items()):
            if handle.allocation.node in unheard:
                continue
            request, silence, patience = handle.pending, handle.silence, handle.patience
            if request is None or silence < min(patience, _NOTICE_SECONDS):
                continue
            if request.ref and ray.wait([request.ref], timeout=0, fetch_local=False)[0]:
                continue
            if silence < patience and handle.doing(Call.START):
                self._say_once(f"Workers at {handle.allocation.host} are slow to start.")
                continue
            if silence < patience:
                self._say_once(
                    f"Worker {number} has made no progress for {_NOTICE_SECONDS:.0f} s. It is "
                    "replaced if that lasts beyond --worker-timeout."
                )
                continue
            # It may only have been slow, so its replacement gets longer.
            handle.timeout = min(2 * handle.timeout, _MOST_PATIENCE * self._timeout)
            advice = "If one call of the environment can take so long, raise --worker-timeout."
            self._lose(number, f"hung, silent for {silence:.0f} s", advice, "failed")

    def _lose_aggregator(self, aggregator: AggregatorHandle, failure: Failure) -> None:
        """Its workers go on, and only the results that it held are lost."""
        node, host = aggregator.allocation.node, aggregator.allocation.host
        ray.kill(self._aggregators.pop(node).actor)
        workers = [handle for handle in self._handles.values() if handle.allocation.node == node]
        if failure.unschedulable or is_gone(node):
            for handle in workers:
                self._explain_loss(handle, failure._replace(unschedulable=True))
            return
        if (failures := aggregator.failures + 1) == _MOST_EARLY_FAILURES:
            raise TrainingError(
                f"The aggregator at {host} failed {failures} times in a row.\n{failure.detail}"
            )
        self._log.notices.append(f"The aggregator at {host} was lost. Replacing it.")
        for handle in workers:
            if handle.doing(Call.WORK):
                handle.pending = None
        self._add_aggregators()
        if replacement := self._aggregators.get(node):
            replacement.failures = failures

    def _explain_loss(self, handle: WorkerHandle, failure: Failure) -> None:
        if failure.unschedulable or is_gone(handle.allocation.node):
            self._log.lost += handle.pid is not None
            self._remove(handle.number, "its node is gone.")
        elif failure.raised is None:
            self._lose(handle.number, "died", failure.detail, "killed")
        else:
            with suppress(RayError):
                closed: ObjectRef = handle.actor.close.remote()
                self._log.printed += ray.get(closed, timeout=_LISTENING_SECONDS)
            if failure.fatal:
                raise failure.fatal from None
            self._lose(handle.number, f"raised {failure.raised}", failure.detail, "failed")

    def _start(
        self,
        number: int,
        allocation: Allocation,
        assignment: Assignment,
        timeout: float,
        early_failures: int = 0,
    ) -> None:
        actor, actor_id = spawn(WorkerActor, f"worker-{number}", allocation), next(self._actor_ids)
        handle = self._handles[number] = WorkerHandle(
            number, allocation, assignment, actor, actor_id, self._inbox, timeout, early_failures
        )
        delay = self._resources.straggler_delay * (number in self._resources.stragglers)
        arguments = self._bundle, allocation, delay, self._learner, actor_id
        handle.send(Call.START, handle.actor.start.remote(*arguments))

    def _add_aggregators(self) -> None:
        self._aggregators.cover([handle.allocation for handle in self._handles.values()])

    def _is_available(self, handle: WorkerHandle) -> bool:
        if handle.pid is not None or self._scaler is None:
            return True
        replacement = handle.assignment.generation > self._first
        grace = _START_GRACE["replacement" if replacement else "first"]
        return bool(handle.assignment.env_ids) and handle.silence < grace

    def _scale_up(self) -> None:
        if self._scaler is None:
            return
        taken = [handle.allocation for handle in self._handles.values()]
        for allocation in self._scaler.new_allocations(taken, self._log.notices.append):
            number = next(self._numbers)
            self._start(number, allocation, Assignment(allocation.threads), self._timeout)
            self._log.notices.append(f"Worker {number} joins at {allocation.host}.")
        if len(self._handles) > len(taken):
            self._add_aggregators()
        if self._handles:
            self._had_workers_at = monotonic()
        elif monotonic() - self._had_workers_at > _LONGEST_WITHOUT_WORKERS:
            minutes = _LONGEST_WITHOUT_WORKERS / 60
            raise TrainingError(f"No node has had room for a worker for {minutes:.0f} minutes.")

    def _replace_hung_aggregators(self) -> set[str | None]:
        """Returns the nodes whose workers cannot be heard, and so cannot be judged."""
        unheard = set()
        for node, aggregator in list(self._aggregators.items()):
            if aggregator.is_hung(self._timeout):
                self._lose_aggregator(aggregator, Failure(None, "It hung."))
            elif aggregator.silence > _LISTENING_SECONDS:
                unheard.add(node)
        return unheard

    def _lose(self, number: int, what: str, detail: str, kind: str) -> None:
        handle = self._handles[number]
        ray.kill(handle.actor)
        self._log.lost += handle.pid is not None
        self._log.notices.append(
            f"Worker {number} at {handle.allocation.host} {what}. Replacing it."
        )
        early_failures = (
            handle.early_failures + 1 if handle.worked_for < _EARLY_FAILURE_SECONDS[kind] else 0
        )
        if early_failures < _MOST_EARLY_FAILURES:
            self._restarts[number] += 1
            self._balancer.restart(handle.assignment)
            self._start(
                number, handle.allocation, handle.assignment, handle.timeout, early_failures
            )
            return
        others = (h for h in self._handles.values() if h.allocation.node != handle.allocation.node)
        if self._scaler is None or not any(o.worked_for > 0 for o in others):
            raise TrainingError(
                f"Worker {number} failed {early_failures} times in a row: it {what}.\n{detail}"
            )
        self._scaler.exclude(handle.allocation.node)
        self._remove(number, f"it keeps failing where other nodes do not.\n{detail}")

    def _remove(self, number: int, why: str) -> None:
        handle = self._handles.pop(number)
        ray.kill(handle.actor)
        then = (
            "Its environments move to the others" if self._handles else "Waiting for a node to join"
        )
        self._log.notices.append(
            f"{then}, as worker {number} at {handle.allocation.host} is out: {why}"
        )
