"""What `gmac selfplay` runs."""

import math
from pathlib import Path

from gmac_dist.config import GameRequest, GameSettings
from gmac_dist.config.selfplay import RECORDS_FILE
from gmac_dist.envs.spaces import Spaces
from gmac_dist.selfplay.alphago import AlphaGoCollector, AlphaGoRule
from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.records import read_records
from gmac_dist.selfplay.rule import METRICS
from gmac_dist.selfplay.setup import GameSetup
from gmac_dist.selfplay.tree import tree_bytes
from gmac_dist.selfplay.zero import ZeroCollector, ZeroRule
from gmac_dist.training.job import Job, Needs
from gmac_dist.training.pool import Pool
from gmac_dist.training.seams import Collector, UpdateRule

_KEPT_SEARCHES = 4  # A tree keeps the nodes of about as many earlier moves.


class GameJob(GameSetup, Job):
    settings: GameSettings

    @classmethod
    def of(cls, request: GameRequest) -> "GameJob":
        game = find_game(request.given["game"])
        settings = request.resolve(game.name, game.rules.max_game_length())
        path = request.given.get("records")
        records = read_records(Path(path).expanduser(), game) if path else None
        return cls(settings, game, request.resources.precision, records)

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS if self.settings.recipe == "zero" else (*METRICS, "stage")

    @property
    def spaces(self) -> Spaces:
        return self.game.spaces

    @property
    def needs(self) -> Needs:
        settings, game = self.settings, self.game
        window = settings.window * (2 * math.prod(game.shape) + 3 * game.actions)
        trees = settings.envs * _KEPT_SEARCHES * tree_bytes(game, settings.simulations)
        # A checkpoint carries the whole window from the learner to the driver.
        return Needs(
            True, False, message_bytes=2 * window, memory_bytes=3 * window + trees, uneven=True
        )

    def collector(self, device: str, threads: int) -> Collector:
        return (ZeroCollector if self.settings.recipe == "zero" else AlphaGoCollector)(self, device)

    def update_rule(self, device: str, pool: Pool | None = None) -> UpdateRule:
        return (ZeroRule if self.settings.recipe == "zero" else AlphaGoRule)(self, device)

    def files(self) -> dict[str, bytes]:
        return {RECORDS_FILE: self.records.as_text().encode()} if self.records else {}
