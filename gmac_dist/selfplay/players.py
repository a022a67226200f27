"""Ways to choose a move, and a loop that plays many games between them at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gmac_dist.heartbeat import heartbeat
from gmac_dist.selfplay.games import Boards, Game, State, spiel
from gmac_dist.selfplay.networks import Reader, Team
from gmac_dist.selfplay.settings import GameSettings
from gmac_dist.selfplay.tree import Evaluator, Forest, most_visited

Player = Callable[[Sequence[State], Sequence[Generator]], Sequence[int]]
"""Gives a move for each state. Whatever it draws for one comes from that state's generator."""

_UCT_C = 2.0  # As in OpenSpiel's own examples.
_SEARCH_MEGABYTES = 1000


@dataclass
class Match:
    state: State
    generator: Generator
    players: Sequence[Player]  # Players 0 and 1.


def play_out(matches: Sequence[Match]) -> None:
    """Play all to their end, with one call of each player per turn."""
    while matches := [match for match in matches if not match.state.is_terminal()]:
        turns = defaultdict(list)
        for match in matches:
            turns[match.players[match.state.current_player()]].append(match)
        heartbeat.beat()
        for player, own in turns.items():
            moves = player([match.state for match in own], [match.generator for match in own])
            for match, move in zip(own, moves, strict=True):
                match.state.apply_action(move)


def in_turn_order(player: Player, opponent: Player, side: int) -> tuple[Player, Player]:
    return (opponent, player) if side else (player, opponent)


def draw_moves(weights: np.ndarray, generators: Sequence[Generator]) -> list[int]:
    """One move per row, with a chance in proportion to its weight."""
    ends = weights.cumsum(1, dtype=np.float64)
    points = ends[:, -1] * [generator.random() for generator in generators]
    return (ends <= points[:, None]).sum(1).tolist()


def random_player(states: Sequence[State], generators: Sequence[Generator]) -> list[int]:
    return [_any_of(s.legal_actions(), g) for s, g in zip(states, generators, strict=True)]


def policy_player(game: Game, reader: Reader) -> Player:
    """Draws from a network's policy, without search."""
    return lambda states, generators: draw_moves(reader(game.encode(states))[0], generators)


def search_player(game: Game, team: Team, settings: GameSettings) -> Player:
    """The trained agent. It starts each move with a new tree, as OpenSpiel's search does."""

    def choose(states: Sequence[State], generators: Sequence[Generator]) -> list[int]:
        forest = Forest(game, evaluator_for(game, team, settings, generators[0]), settings.c_puct)
        return most_visited(*forest.search(forest.plant(states), settings.simulations)).tolist()

    return choose


def evaluator_for(
    game: Game, team: Team, settings: GameSettings, generator: Generator
) -> Evaluator:
    if settings.recipe == "zero":
        return lambda _, boards: team.readers["zero"](boards)
    fast = policy_player(game, team.readers["rollout"])

    def by_value_and_rollout(
        states: Sequence[State], boards: Boards
    ) -> tuple[np.ndarray, np.ndarray]:
        priors, values = team.readers["prior"](boards)[0], team.readers["value"](boards)[1]
        if settings.rollout_share:
            play_out(
                rollouts := [Match(state.clone(), generator, (fast, fast)) for state in states]
            )
            results = boards.sides * [game.result(rollout.state) for rollout in rollouts]
            values = values + settings.rollout_share * (results - values)
        return priors, values

    return by_value_and_rollout


def openspiel_player(game: Game, simulations: int) -> Player:
    """OpenSpiel's tree search, with one random rollout per leaf, and with its endgame solver."""

    def choose(state: State, generator: Generator) -> int:
        heartbeat.beat()
        seeds = generator.integers(2**31, size=2).tolist()
        rollouts = spiel().RandomRolloutEvaluator(1, seeds[0])
        # It spends its first simulation on the root.
        options = _UCT_C, max(2, simulations), _SEARCH_MEGABYTES, True, seeds[1], False
        return spiel().MCTSBot(game.rules, rollouts, *options).step(state)

    return lambda states, generators: list(map(choose, states, generators))


def perfect_player(game: Game) -> Player:
    """Any of the best moves, by looking at the whole game. Only tic-tac-toe is small enough."""
    known: dict[str, float] = {}

    def value(state: State) -> float:
        if state.is_terminal():
            return game.result(state)
        if (key := str(state)) not in known:
            best = min if state.current_player() else max
            known[key] = best(value(state.child(move)) for move in state.legal_actions())
        return known[key]

    def choose(state: State, generator: Generator) -> int:
        best = [m for m in state.legal_actions() if value(state.child(m)) == value(state)]
        return _any_of(best, generator)

    return lambda states, generators: list(map(choose, states, generators))


def _any_of(moves: Sequence[int], generator: Generator) -> int:
    return moves[int(generator.integers(len(moves)))]
