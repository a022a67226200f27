"""Positions to learn from, and the learner's replay buffer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from gmac_dist.selfplay.games import Game, State


class Positions(NamedTuple):
    planes: np.ndarray  # [N, height, width, channels]
    legal: np.ndarray  # [N, A]
    policies: np.ndarray  # [N, A], the search's shares of visits, or the move that was made
    results: np.ndarray  # [N], for the player to move

    @classmethod
    def of(
        cls, game: Game, states: Sequence[State], policies: np.ndarray, results: Sequence[float]
    ) -> Self:
        """`results` are for player 0."""
        boards = game.encode(states)
        halves = (np.asarray(part, np.float16) for part in (policies, boards.sides * results))
        return cls(boards.planes.astype(np.float16), boards.legal, *halves)

    @classmethod
    def none(cls, game: Game) -> Self:
        return cls.of(game, [], np.empty((0, game.actions)), [])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.results)

    def select(self, rows: np.ndarray | slice) -> "Positions":
        return Positions(*(field[rows] for field in self))


class ReplayBuffer:
    def __init__(self, game: Game, capacity: int) -> None:
        rows = (np.empty((capacity, *part.shape[1:]), part.dtype) for part in Positions.none(game))
        self._rows, self._added = Positions(*rows), 0

    def add(self, positions: Positions) -> None:
        positions = positions.select(slice(-self._rows.size, None))
        places = np.arange(self._added, self._added + positions.size) % self._rows.size
        for field, new in zip(self._rows, positions, strict=True):
            field[places] = new
        self._added += positions.size

    def sample(self, count: int, generator: np.random.Generator) -> Positions:
        return self._by_age(generator.integers(self._size, size=count))

    def export(self) -> dict[str, np.ndarray]:
        return self._by_age(np.arange(self._size))._asdict()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._added = 0
        self.add(Positions(**arrays))

    @property
    def _size(self) -> int:
        return min(self._added, self._rows.size)

    def _by_age(self, rows: np.ndarray) -> Positions:
        """Row 0 is the oldest."""
        return self._rows.select((self._added - self._size + rows) % self._rows.size)
