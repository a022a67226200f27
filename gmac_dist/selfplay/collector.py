"""What both recipes share in a worker: the networks, the slots, and an opponent for test games."""

from gmac_dist.selfplay.games import State
from gmac_dist.selfplay.players import openspiel_player
from gmac_dist.selfplay.setup import GameSetup
from gmac_dist.training.messages import Ending, Notes, Weights
from gmac_dist.training.seams import Collector

TEST_EVERY = 8
"""One game in this many is against OpenSpiel's search. It is scored, and not trained on."""


class GameCollector(Collector):
    def __init__(self, setup: GameSetup, device: str) -> None:
        self.setup, self.settings, self.game = setup, setup.settings, setup.game
        self.team = setup.team(device)
        self.device = self.team.device
        self.opponent = openspiel_player(setup.game, setup.settings.simulations)

    def assign(self, slots: range, generation: int) -> None:
        self.slots, self.generators = slots, self.setup.generators(slots, generation)
        self._started = False
        self.unscored = {slot for slot in slots if tested_side(slot, 0) is not None}

    def load(self, weights: Weights) -> None:
        self.team.load(weights.values)

    def close(self) -> None:
        self.slots = range(0)

    def notes(self, endings: list[Ending]) -> Notes:
        self.unscored -= {ending.slot for ending in endings}
        notes, self._started = Notes(endings, not self._started, list(self.unscored)), True
        return notes

    def scored(self, state: State, side: int, step: int, slot: int) -> Ending:
        """The end of a test game in which the agent was player `side`."""
        own_moves = sum(move.player == side for move in state.full_history())
        return Ending(step, slot, self.game.result_for(side, state), own_moves)


def tested_side(slot: int, number: int) -> int | None:
    """The agent's side in a slot's game of that number, if that is a test game."""
    tests, rest = divmod(slot + number, TEST_EVERY)
    return None if rest else tests % 2
