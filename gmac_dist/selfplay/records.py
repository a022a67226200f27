"""Files of recorded games: one per line, as OpenSpiel's action numbers."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gmac_dist.errors import RefusedError
from gmac_dist.selfplay.games import Game

MAX_BYTES = 64 * 2**20
_MOVE = re.compile(r"""[^\s,;()\[\]"']+""")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # A spreadsheet's errors begin with # too.
_GAP = re.compile(r"(^|[,;])\s*[,;][\s,;]*[0-9]")


class Records(NamedTuple):
    moves: np.ndarray  # Of all games, one after another.
    starts: np.ndarray  # [games + 1]

    @property
    def games(self) -> int:
        return len(self.starts) - 1

    def game(self, number: int) -> list[int]:
        return self.moves[self.starts[number] : self.starts[number + 1]].tolist()

    def as_text(self) -> str:
        return "".join(" ".join(map(str, self.game(n))) + "\n" for n in range(self.games))


def read_records(path: Path, game: Game) -> Records:
    """A game may stop before its end, as when a player resigns. A # starts a comment."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"a file of records may hold at most {MAX_BYTES // 2**20} MiB")
        lines = enumerate(_lines(content.decode("utf-8-sig", "replace")), 1)
        games = [moves for number, line in lines if (moves := _read_line(line, number, game))]
        if not games:
            raise ValueError("it holds no game")
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise RefusedError(f"Cannot read {path}: {error}.") from None
    return Records(np.concatenate(games, dtype=np.int32), np.cumsum([0, *map(len, games)]))


def _lines(text: str) -> list[str]:
    """A JSON list of lists has a game in each, however it is laid out."""
    if re.match(r"\s*\[\s*\[", text):
        return re.findall(r"\[([^][]*)\]", text)
    return text.splitlines()


def _read_line(line: str, number: int, game: Game) -> list[int]:
    state, line = game.start(), _COMMENT.sub("", line)
    if _GAP.search(line.rstrip(",; \t")):
        raise ValueError(f"on line {number}, a move is missing between the separators")
    for count, word in enumerate(_MOVE.findall(line), 1):
        place = f"on line {number}, move {count} is {word[:20]!r}"
        if not _NUMBER.fullmatch(word) or (move := float(word)) % 1:
            raise ValueError(f"{place}, but should be an action's number, in UTF-8 text")
        if state.is_terminal():
            raise ValueError(f"{place}, but the game of {game.name} is over by then")
        if move not in state.legal_actions():
            raise ValueError(f"{place}, which {game.name} does not allow there")
        state.apply_action(int(move))
    return state.history()
