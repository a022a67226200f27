"""All that it takes to build a recipe's networks and its games."""

from dataclasses import dataclass

import numpy as np

from gmac_dist.config import GameSettings
from gmac_dist.selfplay.games import Game
from gmac_dist.selfplay.networks import Team
from gmac_dist.selfplay.records import Records


@dataclass(frozen=True)
class GameSetup:
    settings: GameSettings
    game: Game
    precision: str
    records: Records | None = None

    def team(self, device: str) -> Team:
        return Team(self.game, self.settings, device, self.precision)

    def generators(self, slots: range, generation: int) -> list[np.random.Generator]:
        """Randomness belongs to the slot, not to the worker."""
        return [np.random.default_rng([self.settings.seed, slot, generation]) for slot in slots]
