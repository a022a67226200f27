"""One worker actor as the pool tracks it: its request in flight, and its health."""

from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic

from ray import ObjectRef
from ray.actor import ActorHandle

from gmac_dist.runtime.placement import Seat
from gmac_dist.runtime.roster import Post
from gmac_dist.training.messages import Chunk, Gradient

_SETUP_PATIENCE = 4  # Times the worker timeout.
_SECONDS_TO_BUILD_A_COPY = 0.5
_SLOWER_THAN_EVER = 10


class Call(Enum):
    START = auto()
    ASSIGN = auto()
    WORK = auto()


@dataclass(frozen=True)
class Request:
    call: Call
    ref: ObjectRef
    sent_at: float


@dataclass
class Member:
    seat: Seat
    post: Post
    actor: ActorHandle
    timeout: float
    strikes: int = 0  # Short lives in a row before this one.
    request: Request | None = None
    queued: ObjectRef | None = None  # An assignment that was sent before it had started.
    pid: int | None = None  # Known once it has started.
    playing: tuple[range, int] = (range(0), 0)  # The slots and generation last sent to it.
    slowest: float = 0.0  # Seconds of its longest piece of work.
    transit: float = 0.0  # Seconds of a request's round trip that were not work.
    first_result_at: float | None = None
    last_result_at: float = 0.0

    def send(self, call: Call, ref: ObjectRef) -> None:
        self.request = Request(call, ref, monotonic())

    def queue_assignment(self) -> None:
        self.playing = (self.post.slots, self.post.generation)
        ref: ObjectRef = self.actor.assign.remote(*self.playing)
        if self.request:
            self.queued = ref
        else:
            self.send(Call.ASSIGN, ref)

    def note_setup(self, pid: int | None) -> None:
        self.pid, self.request = self.pid or pid, None
        if self.queued is not None:
            self.send(Call.ASSIGN, self.queued)
            self.queued = None

    def doing(self, call: Call) -> bool:
        return self.request is not None and self.request.call is call

    def note_result(self, result: Chunk | Gradient, awaited: bool) -> dict[str, float]:
        """Close the request, and return the worker's seconds by phase.

        To the worker, time in transit is waiting. It can be told apart only for a result that was
        `awaited`, and so taken as it arrived; for the others the last such figure stands in.
        """
        seconds = dict(result.seconds)
        busy = sum(seconds.values()) - seconds["waiting"]
        if awaited:
            self.transit = max(0.0, self.silence - busy)
        self.request, self.last_result_at = None, monotonic()
        self.first_result_at = self.first_result_at or self.last_result_at
        self.slowest = max(self.slowest, busy)
        if isinstance(result, Chunk) and self.ready and not result.notes.restarted:
            self.post.timings.append(busy + self.transit)
        transit = min(self.transit, seconds["waiting"])
        seconds["waiting"] -= transit
        seconds["transfer"] += transit
        return seconds

    @property
    def needs_assigning(self) -> bool:
        wanted = (self.post.slots, self.post.generation)
        return self.playing != wanted and bool(self.playing[0] or self.post.slots)

    @property
    def ready(self) -> bool:
        """Whether it holds its post's slots."""
        return not (self.needs_assigning or self.doing(Call.START) or self.doing(Call.ASSIGN))

    @property
    def silence(self) -> float:
        return monotonic() - self.request.sent_at if self.request else 0.0

    @property
    def overdue(self) -> bool:
        if self.doing(Call.WORK):
            return self.silence > max(self.timeout, _SLOWER_THAN_EVER * self.slowest)
        building = _SECONDS_TO_BUILD_A_COPY * len(self.post.slots)
        return self.silence > _SETUP_PATIENCE * max(self.timeout, 15) + building

    @property
    def worked_for(self) -> float:
        return self.last_result_at - self.first_result_at if self.first_result_at else 0.0
