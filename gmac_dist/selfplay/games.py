"""OpenSpiel's board games, and their states as a network takes them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from gmac_dist.envs.spaces import Spaces
from gmac_dist.errors import RefusedError, import_extra, suggestion

State = Any  # pyspiel.State


class Boards(NamedTuple):
    planes: np.ndarray  # [N, height, width, channels], the last of which is the side to move
    legal: np.ndarray  # [N, A]

    @property
    def sides(self) -> np.ndarray:  # [N]
        """1 where player 0 is to move, and -1 where player 1 is."""
        return self.planes[:, 0, 0, -1]


@dataclass(frozen=True)
class Game:
    """A board game. Results and values run from -1 to 1, for player 0 unless stated otherwise."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Game, (self.name,)

    @cached_property
    def rules(self) -> Any:
        return spiel().load_game(self.name)

    @cached_property
    def actions(self) -> int:
        return self.rules.num_distinct_actions()

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Of the planes. A game without a grid has one cell."""
        shape = self.rules.observation_tensor_shape()
        if len(shape) == 2 and (side := math.isqrt(shape[1])) ** 2 == shape[1]:
            shape = [shape[0], side, side]  # Gomoku's rows come end to end.
        channels, height, width = shape if len(shape) == 3 else (math.prod(shape), 1, 1)
        return height, width, channels + 1

    @property
    def spaces(self) -> Spaces:
        return Spaces(Box(-np.inf, np.inf, self.shape, np.float32), Discrete(self.actions))

    def start(self) -> State:
        return self.rules.new_initial_state()

    def result(self, finished: State) -> float:
        return self.result_for(0, finished)

    def result_for(self, player: int, finished: State) -> float:
        return finished.player_return(player) / self.rules.max_utility() + 0.0  # Never -0.0.

    def replay(self, moves: Sequence[int]) -> list[State]:
        """The state before each move."""
        states = [self.start()]
        for move in moves[:-1]:
            states.append(states[-1].child(move))
        return states

    def encode(self, states: Sequence[State]) -> Boards:
        (height, width, channels), count, observer = self.shape, len(states), self._observer
        cells = np.empty((count, channels, height, width), np.float32)
        players = [state.current_player() for state in states]
        observations = cells.reshape(count, channels * height * width)[:, : -height * width]
        for observation, state, player in zip(observations, states, players, strict=True):
            observer.set_from(state, player)
            observation[:] = observer.tensor
        cells[:, -1] = 1 - 2 * np.array(players).reshape(-1, 1, 1)
        moves = [state.legal_actions() for state in states]
        legal = np.zeros((count, self.actions), bool)
        legal[np.arange(count).repeat(list(map(len, moves))), list(chain(*moves))] = True
        return Boards(np.ascontiguousarray(cells.transpose(0, 2, 3, 1)), legal)

    @cached_property
    def _observer(self) -> Any:
        observation = import_extra("open_spiel.python.observation", "selfplay")
        return observation.make_observation(self.rules)


def spiel() -> Any:
    return import_extra("pyspiel", extra="selfplay")


def find_game(text: str) -> Game:
    """From `connect_four`, `Connect Four`, `tic-tac-toe` or `go(board_size=5)`."""
    kinds = {kind.short_name: kind for kind in spiel().registered_games()}
    playable = [name for name, kind in kinds.items() if _is_board_game(kind)]
    typed, bracket, parameters = text.strip().partition("(")
    folded = {_fold(name): name for name in kinds} | {"connect4": "connect_four"}
    if (name := folded.get(_fold(typed))) not in playable:
        what = (
            "is no game of OpenSpiel's"
            if name is None
            else "is not a zero-sum board game without chance"
        )
        hint = "" if name else suggestion(typed, playable)
        raise RefusedError(f"{typed} {what}." + (hint or f" Choose from {', '.join(playable)}."))
    try:
        rules = spiel().load_game(name, _parameters(kinds[name], bracket + parameters))
        start = rules.new_initial_state()
    except (spiel().SpielError, ValueError) as error:
        raise RefusedError(f"OpenSpiel cannot set up {text}: {error}") from None
    if rules.num_players() != 2 or not _is_board_game(rules.get_type()):
        raise RefusedError(f"{text} is not a game of two players who take turns.")
    if start.is_chance_node():
        raise RefusedError(f"{text} begins by chance.")
    if (
        0 in (*rules.observation_tensor_shape(), rules.max_game_length())
        or not start.legal_actions()
    ):
        raise RefusedError(f"{text} has no first move.")
    return Game(str(rules).removesuffix("()"))


def _parameters(kind: Any, brackets: str) -> dict[str, Any]:
    """OpenSpiel takes no whole number where its default is a fraction."""
    given = spiel().game_parameters_from_string(kind.short_name + brackets.replace(" ", ""))
    defaults = kind.parameter_specification
    return {
        name: float(value) if isinstance(defaults.get(name), float) else value
        for name, value in given.items()
        if name != "name"
    }


def _is_board_game(kind: Any) -> bool:
    return (
        kind.dynamics == kind.Dynamics.SEQUENTIAL
        and kind.chance_mode == kind.ChanceMode.DETERMINISTIC
        and kind.information == kind.Information.PERFECT_INFORMATION
        and kind.utility == kind.Utility.ZERO_SUM
    )


def _fold(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
