"""One writer for a prefix of a bucket. PyArrow has no conditional write to build a lock on.

A process writes a claim under a name of its own, and then lists the claims. Of two that do so at
once, at least one sees the other and withdraws. The holder keeps rewriting a heartbeat, and once
that stops, another process may delete its claim. A claim is never renewed, so a holder that was
only cut off finds that it has been replaced.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from random import SystemRandom

from gmac_dist.errors import RefusedError, TrainingError
from gmac_dist.heartbeat import CancelledError, heartbeat
from gmac_dist.run.bucket import Bucket, BucketError
from gmac_dist.run.files import LOCK_FILE

CLAIM = f"{LOCK_FILE}-"
_RENEW_SECONDS = 10.0
_STALE_SECONDS = 45.0

log = logging.getLogger(__name__)


class LeaseLostError(TrainingError):
    """Another process writes the run now."""


class Lease:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self._claim = bucket, CLAIM + secrets.token_hex(8)
        self._ended = threading.Event()

    def acquire(self) -> None:
        """Refuses if the holder is alive, and otherwise waits for its lease to run out."""
        first: dict[str, float] | None = None
        deadline = time.monotonic() + 3 * _STALE_SECONDS
        try:
            while rivalry := self._try_claim():
                if first is None:
                    first = rivalry
                    log.warning(
                        f"{self._bucket.url} is locked. Waiting up to {_STALE_SECONDS:.0f} s to "
                        "see whether its writer is alive."
                    )
                if rivalry.get(LOCK_FILE) != first.get(LOCK_FILE) or time.monotonic() > deadline:
                    raise RefusedError(f"{self._bucket.url} is in use by another process.")
                time.sleep(SystemRandom().uniform(0.5, 1.5))  # Rivals must fall out of step.
                if heartbeat.cancelled:
                    raise CancelledError
        except BaseException:
            self.release()
            raise
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    def confirm(self) -> None:
        """Call it before each write."""
        if self._claim in (names := self._bucket.listing()):
            return
        if LOCK_FILE not in names:  # As from a server that is still starting.
            raise BucketError(f"{self._bucket.url} has disappeared.")
        raise LeaseLostError(f"Another process has taken over {self._bucket.url}.")

    def release(self) -> None:
        self.let_expire()
        with suppress(BucketError):
            self._bucket.delete(self._claim)

    def let_expire(self) -> None:
        self._ended.set()

    def _try_claim(self) -> dict[str, float]:
        """Returns the times of the live claims and the heartbeat, or nothing if it succeeds."""
        self._bucket.write(self._claim, b"")
        times = self._bucket.listing()
        now = times.pop(self._claim, None)  # By the server's clock, as machines' clocks differ.
        rivals = [name for name in times if name.startswith(CLAIM)]
        signs = {name: times.get(name, 0.0) for name in (*rivals, LOCK_FILE)}
        if now is None or (rivals and now - max(signs.values()) < _STALE_SECONDS):
            self._bucket.delete(self._claim)
            return signs
        self._bucket.write(LOCK_FILE, b"")
        for name in rivals:
            self._bucket.delete(name)
        return {}

    def _keep_renewing(self) -> None:
        with suppress(LeaseLostError):
            while not self._ended.wait(_RENEW_SECONDS):
                with suppress(BucketError):
                    self.confirm()
                    self._bucket.write(LOCK_FILE, b"")
