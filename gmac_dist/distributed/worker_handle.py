"""One worker actor as the pool tracks it: its request in flight, and its health."""

from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic

from ray import ObjectRef
from ray.actor import ActorHandle

from gmac_dist.distributed.inbox import Inbox
from gmac_dist.distributed.load_balancer import Assignment
from gmac_dist.distributed.placement import Allocation
from gmac_dist.distributed.transport import Receipt

SECONDS_TO_START = 120
_SECONDS_TO_BUILD_AN_ENV = 0.5
_SLOWER_THAN_EVER = 4


class Call(Enum):
    START = auto()
    ASSIGN = auto()
    WORK = auto()


@dataclass(frozen=True)
class PendingCall:
    call: Call
    ref: ObjectRef | None  # None if the call went through an aggregator.
    sent_at: float


@dataclass
class WorkerHandle:
    number: int  # Its replacement gets the same.
    allocation: Allocation
    assignment: Assignment
    actor: ActorHandle
    actor_id: int  # Identifies this actor in its reports.
    inbox: Inbox
    timeout: float
    early_failures: int = 0  # How many of its predecessors in a row failed soon after starting.
    pending: PendingCall | None = None
    queued: ObjectRef | None = None  # An assignment that was sent before it had started.
    pid: int | None = None  # Known once it has started.
    playing: tuple[range, int] = (range(0), 0)  # The environments and generation last sent to it.
    progress_at: float = 0.0  # The time of its latest report.
    longest_silence: float = 0.0  # The most seconds that it has gone between two reports.
    first_result_at: float | None = None
    last_result_at: float = 0.0

    def send(self, call: Call, ref: ObjectRef | None) -> None:
        self.pending = PendingCall(call, ref, monotonic())
        if ref is not None:
            self.inbox.expect(self, ref)

    def queue_assignment(self) -> None:
        self.playing = (self.assignment.env_ids, self.assignment.generation)
        ref: ObjectRef = self.actor.assign.remote(*self.playing)
        if self.pending:
            self.queued = ref
        else:
            self.send(Call.ASSIGN, ref)

    def note_progress(self) -> None:
        self.longest_silence = max(self.longest_silence, self.silence)
        self.progress_at = monotonic()

    def note_setup(self, pid: int | None) -> None:
        self.pid, self.pending = self.pid or pid, None
        if self.queued is not None:
            self.send(Call.ASSIGN, self.queued)
            self.queued = None

    def doing(self, call: Call) -> bool:
        return self.pending is not None and self.pending.call is call

    def note_result(self, receipt: Receipt, took: float) -> dict[str, float]:
        """Closes the request, and returns the worker's seconds by phase.

        The round trip `took` longer than the work. To the worker, that was time spent waiting.
        """
        seconds = dict(receipt.seconds)
        busy = sum(seconds.values()) - seconds["waiting"]
        if self.first_result_at is None:  # It has waited for the others to start.
            seconds["waiting"] = 0.0
        self.pending, self.last_result_at = None, monotonic()
        self.first_result_at = self.first_result_at or self.last_result_at
        if receipt.timed_envs and self.ready:
            self.assignment.timings.append(took * len(self.assignment.env_ids) / receipt.timed_envs)
        transit = min(max(0.0, took - busy), seconds["waiting"])
        seconds["waiting"] -= transit
        seconds["transfer"] += transit
        return seconds

    @property
    def needs_assigning(self) -> bool:
        wanted = (self.assignment.env_ids, self.assignment.generation)
        return self.playing != wanted and bool(self.playing[0] or self.assignment.env_ids)

    @property
    def ready(self) -> bool:
        """Whether it has built the environments that it is assigned."""
        return not (self.needs_assigning or self.doing(Call.START) or self.doing(Call.ASSIGN))

    @property
    def waited(self) -> float:
        return monotonic() - self.pending.sent_at if self.pending else 0.0

    @property
    def silence(self) -> float:
        """Seconds in which the request has made no progress."""
        return min(self.waited, monotonic() - self.progress_at)

    @property
    def patience(self) -> float:
        patience = max(self.timeout, _SLOWER_THAN_EVER * self.longest_silence)
        if self.doing(Call.WORK):
            return patience
        # A process that imports, or that builds Atari's emulators, cannot report.
        building = _SECONDS_TO_BUILD_AN_ENV * len(self.assignment.env_ids)
        return max(patience, SECONDS_TO_START) + building

    @property
    def worked_for(self) -> float:
        return self.last_result_at - self.first_result_at if self.first_result_at else 0.0
