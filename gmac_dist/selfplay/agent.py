"""A trained player, for use outside training."""

from statistics import fmean, pstdev
from typing import Any

import numpy as np

from gmac_dist.errors import RefusedError
from gmac_dist.selfplay import players
from gmac_dist.selfplay.games import Game, State
from gmac_dist.selfplay.networks import Team
from gmac_dist.selfplay.settings import GameSettings
from gmac_dist.selfplay.tree import tree_bytes

_GAMES_AT_ONCE, _BYTES_AT_ONCE = 256, 2**30


class GameAgent:
    """A trained self-play agent, as `load_agent` returns it. It chooses moves by tree search."""

    game: Game
    """The board game. `game.start()` gives a new OpenSpiel state."""
    settings: GameSettings
    """The run's settings, such as `settings.simulations`."""

    def __init__(self, game: Game, team: Team, settings: GameSettings) -> None:
        self.game, self.settings, self._team = game, settings, team
        self._player = players.search_player(game, team, settings)
        self._generator = np.random.default_rng(settings.seed)

    def move(self, state: State) -> int:
        """Searches from an OpenSpiel `state`, and returns the most visited action."""
        if str(state.get_game()) != str(self.game.rules):
            raise RefusedError(f"This agent plays {self.game.name}, not {state.get_game()}.")
        if state.is_terminal():
            raise RefusedError("The game is over, so there is no move to make.")
        return self._player([state], [self._generator])[0]

    def opponents(self) -> dict[str, players.Player]:
        """The built-in opponents for `play_against`, by name.

        There are always `random` and `search`, which is OpenSpiel's tree search. An AlphaGo run
        adds `imitation`, and tic-tac-toe adds `perfect`.
        """
        game = self.game
        known: dict[str, players.Player] = {
            "random": players.random_player,
            "search": players.openspiel_player(game, self.settings.simulations),
        }
        if self.settings.recipe == "alphago":
            known["imitation"] = players.policy_player(game, self._team.readers["prior"])
        if game.name == "tic_tac_toe":
            known["perfect"] = players.perfect_player(game)
        return known

    def play_against(self, opponent: players.Player, games: int, seed: int) -> dict[str, Any]:
        """Plays `games` games against `opponent`, moving first in every other one.

        A win scores 1, a draw 0 and a loss -1. The result has the `win_rate`, the counts of `wins`,
        `draws` and `losses`, and the `mean`, `std` and `scores`.
        """
        fitting = _BYTES_AT_ONCE // tree_bytes(self.game, self.settings.simulations)
        scores, at_once = [], max(1, min(_GAMES_AT_ONCE, fitting))
        for first in range(0, games, at_once):
            numbers = range(first, min(games, first + at_once))
            matches = [
                players.Match(
                    self.game.start(),
                    np.random.default_rng([seed, number]),
                    players.in_turn_order(self._player, opponent, number % 2),
                )
                for number in numbers
            ]
            players.play_out(matches)
            for number, match in zip(numbers, matches, strict=True):
                scores.append(self.game.result_for(number % 2, match.state))
        wins, losses = sum(score > 0 for score in scores), sum(score < 0 for score in scores)
        counts = {"wins": wins, "draws": games - wins - losses, "losses": losses}
        spread = {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}
        return {"win_rate": wins / games, **counts, **spread}
