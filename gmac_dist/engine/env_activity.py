"""Each worker's recent rate and staleness.

They are counted by environment, since several workers' chunks may arrive merged into one.
"""

from collections import deque
from collections.abc import Sequence
from time import monotonic

import numpy as np

from gmac_dist.engine.messages import Chunk

_WINDOW_SECONDS = 20.0


class EnvActivity:
    def __init__(self, envs: int) -> None:
        self._totals = np.zeros((2, envs))  # Steps, and steps times their staleness.
        self._earlier: deque[tuple[float, np.ndarray]] = deque()

    def count(self, chunks: Sequence[Chunk], version: int) -> None:
        for chunk in chunks:
            ids, steps = chunk.env_ids, chunk.steps / len(chunk.env_ids)
            own = slice(ids.start, ids.stop) if isinstance(ids, range) else ids
            self._totals[0, own] += steps
            self._totals[1, own] += steps * (version - chunk.version)

    def mark(self) -> None:
        """Call it now and then. Figures run from a mark that is about a window old."""
        if self._totals.any():  # Until then, the run is starting.
            self._earlier.append((now := monotonic(), self._totals.copy()))
            while len(self._earlier) > 2 and now - self._earlier[1][0] > _WINDOW_SECONDS:
                self._earlier.popleft()

    def of(self, first_env: int, count: int) -> dict[str, float | None]:
        if len(self._earlier) < 2:
            return {"steps_per_second": None, "staleness": None}
        (began, before), (ended, after) = self._earlier[0], self._earlier[-1]
        own = slice(first_env, first_env + count)
        steps, aged = (after[:, own] - before[:, own]).sum(1).tolist()
        staleness = aged / steps if steps else None
        return {"steps_per_second": steps / (ended - began), "staleness": staleness}
