"""The pool of worker actors. It replaces lost workers, or moves their slots to the others."""

from dataclasses import asdict
from itertools import count
from time import monotonic, sleep
from typing import Any

import ray
from ray import ObjectRef
from ray.exceptions import ActorUnschedulableError, RayError, RayTaskError

from gmac_dist.config import Resources
from gmac_dist.errors import TrainingError
from gmac_dist.runtime.member import Call, Member
from gmac_dist.runtime.nodes import is_gone
from gmac_dist.runtime.parcel import Parcel
from gmac_dist.runtime.placement import Placement, Seat
from gmac_dist.runtime.recruiter import Recruiter
from gmac_dist.runtime.roster import Post, Roster
from gmac_dist.runtime.wire import Wire
from gmac_dist.runtime.worker_actor import WorkerActor, spawn, traceback_of
from gmac_dist.training.job import Job
from gmac_dist.training.messages import Share, Weights
from gmac_dist.training.pool import PoolLog
from gmac_dist.training.timing import Meter

_MOST_STRIKES = 4
_UNEVEN_PATIENCE = 20  # Times the worker timeout, where a long silence may be a long game.
# A life shorter than this is a strike. A kill from outside says little about the environment.
_SHORT_LIFE = {"killed": 2.0, "failed": 60.0}
_START_GRACE = {"first": 60.0, "replacement": 12.0}  # Seconds that slots wait for their worker.
_LONGEST_WITHOUT_WORKERS = 1800.0


class RayPool:
    """Without a `recruiter`, the workers are alike and their number is fixed."""

    def __init__(
        self,
        job: Job,
        parcel: Parcel,
        generation: int,
        placement: Placement,
        resources: Resources,
        recruiter: Recruiter | None,
    ) -> None:
        self._parcel = ray.put(parcel)
        self._resources, self._recruiter = resources, recruiter
        self._timeout = resources.worker_timeout * (_UNEVEN_PATIENCE if job.needs.uneven else 1)
        self.meter = Meter()
        self._wire = Wire(placement.learner, self.meter)
        # Taking slots from a straggler would undo the experiment that it is there for.
        balance = recruiter is not None and not (resources.straggler_delay or job.needs.uneven)
        self._roster = Roster(job.settings.envs, generation, balance)
        self._first = generation
        self._members: dict[int, Member] = {}
        self._numbers = count()
        self._log = PoolLog()
        self._staffed_at = monotonic()
        for seat in placement.workers:
            self._start(next(self._numbers), seat, Post(seat.threads), self._timeout)
        self._roster.review([member.post for member in self._members.values()], monotonic())
        for member in self._members.values():  # They build while the learner sets itself up.
            member.queue_assignment()

    @property
    def generation(self) -> int:
        return self._roster.generation

    @property
    def settled(self) -> bool:
        holders = [member for member in self._members.values() if member.post.slots]
        return bool(holders) and all(member.ready for member in holders)

    @property
    def in_flight(self) -> int:
        return sum(member.doing(Call.WORK) for member in self._members.values())

    def idle(self) -> list[int]:
        self._recruit()
        crew = [member.post for member in self._members.values() if self._on_duty(member)]
        if self._roster.review(crew, monotonic()):
            shares = ", ".join(str(len(post.slots)) for post in crew)
            self._log.notices.append(f"Slots now follow the workers' speeds: {shares}.")
        for member in self._members.values():
            if member.request is None and member.needs_assigning:
                self._log.slot_moves += member.first_result_at is not None
                member.queue_assignment()
        return [n for n, m in self._members.items() if m.request is None and m.post.slots]

    def collect(self, worker: int, weights: Weights) -> None:
        member = self._members[worker]
        with self.meter.phase("transfer"):
            shared = self._wire.share(weights, member.seat)
            member.send(Call.WORK, member.actor.collect.remote(shared))

    def differentiate(self, worker: int, weights: Weights, share: Share) -> None:
        member = self._members.get(worker)
        if member and member.first_result_at:  # A replacement does not hold the batch.
            with self.meter.phase("transfer"):
                shared = self._wire.share(weights, member.seat)
                member.send(Call.WORK, member.actor.differentiate.remote(shared, share))

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        self._replace_hung()
        requests = [(m.request, number) for number, m in self._members.items() if m.request]
        waiting = {r.ref: number for r, number in sorted(requests, key=lambda p: p[0].sent_at)}
        with self.meter.phase("waiting"):
            if not waiting:
                sleep(min(timeout, 0.05))
                return None
            # Asking for all that are ready lets the oldest go first, so that no worker starves.
            already, _ = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
            ready = already or ray.wait(list(waiting), timeout=timeout)[0]
        with self.meter.phase("transfer"):
            return self._finish(waiting[ready[0]], ready[0], not already) if ready else None

    def describe(self) -> list[dict[str, Any]]:
        return [
            asdict(member.seat)
            | {"pid": member.pid, "slots": len(member.post.slots) * member.ready}
            for member in self._members.values()
        ]

    def take_log(self) -> PoolLog:
        log, self._log = self._log, PoolLog()
        return log

    def close(self) -> None:
        for member in self._members.values():
            ray.kill(member.actor)

    def _start(self, number: int, seat: Seat, post: Post, timeout: float, strikes: int = 0) -> None:
        member = self._members[number] = Member(
            seat, post, spawn(WorkerActor, seat), timeout, strikes
        )
        delay = self._resources.straggler_delay * (number in self._resources.stragglers)
        member.timeout = max(timeout, 2 * delay)
        compress = self._wire.is_remote(seat)
        member.send(Call.START, member.actor.start.remote(self._parcel, seat, compress, delay))

    def _on_duty(self, member: Member) -> bool:
        if member.pid is not None or self._recruiter is None:
            return True
        grace = _START_GRACE["replacement" if member.post.generation > self._first else "first"]
        return bool(member.post.slots) and member.silence < grace

    def _recruit(self) -> None:
        if self._recruiter is None:
            return
        taken = [member.seat for member in self._members.values()]
        for seat in self._recruiter.new_seats(taken, self._log.notices.append):
            self._start(number := next(self._numbers), seat, Post(seat.threads), self._timeout)
            self._log.notices.append(f"Worker {number} joins at {seat.host}.")
        if self._members:
            self._staffed_at = monotonic()
        elif monotonic() - self._staffed_at > _LONGEST_WITHOUT_WORKERS:
            minutes = _LONGEST_WITHOUT_WORKERS / 60
            raise TrainingError(f"No node has had room for a worker for {minutes:.0f} minutes.")

    def _finish(self, number: int, ref: ObjectRef, awaited: bool) -> tuple[int, Any] | None:
        member = self._members[number]
        try:
            result = ray.get(ref)
        except RayError as error:
            self._explain_loss(number, error)
            return None
        if not member.doing(Call.WORK):
            member.note_setup(result)
            return None
        self.meter.add_worker_seconds(member.note_result(result, awaited))
        return number, self._wire.unpack(result, member.seat)

    def _replace_hung(self) -> None:
        for number, member in list(self._members.items()):
            request = member.request
            if (
                request
                and member.overdue
                and not ray.wait([request.ref], timeout=0, fetch_local=False)[0]
            ):
                # One that never answered may only be slow, so its replacement gets longer.
                member.timeout *= 1 if member.first_result_at else 2
                advice = "If the environment is only slow, raise --worker-timeout."
                self._lose(number, f"hung, silent for {member.silence:.0f} s", advice, "failed")

    def _explain_loss(self, number: int, error: RayError) -> None:
        member = self._members[number]
        if isinstance(error, ActorUnschedulableError) or is_gone(member.seat.node):
            self._log.lost += member.pid is not None
            self._dismiss(number, "its node is gone.")
        elif not isinstance(error, RayTaskError):
            self._lose(number, "died", str(error), "killed")
        elif isinstance(error.cause, TrainingError):
            raise error.cause from None
        else:
            self._lose(number, f"raised {error.cause!r:.200}", traceback_of(error), "failed")

    def _lose(self, number: int, what: str, detail: str, kind: str) -> None:
        member = self._members[number]
        ray.kill(member.actor)
        self._log.lost += member.pid is not None
        self._log.notices.append(f"Worker {number} at {member.seat.host} {what}. Replacing it.")
        strikes = member.strikes + 1 if member.worked_for < _SHORT_LIFE[kind] else 0
        if strikes < _MOST_STRIKES:
            self._roster.restart(member.post)
            self._start(number, member.seat, member.post, member.timeout, strikes)
            return
        others = (other for other in self._members.values() if other.seat.node != member.seat.node)
        if self._recruiter is None or not any(o.worked_for > 0 for o in others):
            raise TrainingError(
                f"Worker {number} failed {strikes} times in a row: it {what}.\n{detail}"
            )
        self._recruiter.shun(member.seat.node)
        self._dismiss(number, f"it keeps failing where other nodes do not.\n{detail}")

    def _dismiss(self, number: int, why: str) -> None:
        member = self._members.pop(number)
        ray.kill(member.actor)
        then = "Its slots move to the others" if self._members else "Waiting for a node to join"
        self._log.notices.append(f"{then}, as worker {number} at {member.seat.host} is out: {why}")
