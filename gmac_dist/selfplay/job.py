"""What `gmac selfplay` runs."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

from gmac_dist.engine.job import Collector, Job, Needs, UpdateRule
from gmac_dist.engine.pool import Pool
from gmac_dist.engine.schedules import ScheduleOptions
from gmac_dist.envs.spaces import Spaces
from gmac_dist.run.command import Callback, Command
from gmac_dist.run.files import RECORDS_FILE
from gmac_dist.run.launch import launch
from gmac_dist.run.location import Run
from gmac_dist.run.resume import repeat_run
from gmac_dist.selfplay.alphago import AlphaGoCollector, AlphaGoRule
from gmac_dist.selfplay.base import METRICS, GameSetup
from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.records import read_records
from gmac_dist.selfplay.settings import GameRequest, GameSettings
from gmac_dist.selfplay.tree import tree_bytes
from gmac_dist.selfplay.zero import ZeroCollector, ZeroRule

_KEPT_SEARCHES = 4  # A tree keeps the nodes of about as many earlier moves.


class GameJob(GameSetup, Job):
    settings: GameSettings

    @classmethod
    def of(cls, request: GameRequest) -> "GameJob":
        game = find_game(request.given["game"])
        settings = request.resolve(game.name, game.rules.max_game_length())
        path = request.given.get("records")
        records = read_records(Path(path).expanduser(), game) if path else None
        return cls(settings, game, request.resources.precision, records, request.resources.eager)

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS if self.settings.recipe == "zero" else (*METRICS, "stage")

    @property
    def spaces(self) -> Spaces:
        return self.game.spaces

    @property
    def network(self) -> str:
        return f"residual convolutions on {' x '.join(map(str, self.game.shape))}"

    @property
    def identity(self) -> str:
        return self.game.name

    @property
    def needs(self) -> Needs:
        settings, game = self.settings, self.game
        window = settings.window * (2 * math.prod(game.shape) + 3 * game.actions)
        trees = settings.envs * _KEPT_SEARCHES * tree_bytes(game, settings.simulations)
        # A checkpoint carries the whole replay buffer from the learner to the driver.
        return Needs(
            True, False, message_bytes=2 * window, memory_bytes=3 * window + trees, uneven=True
        )

    @property
    def schedule(self) -> ScheduleOptions:
        return ScheduleOptions(self.settings.schedule, self.settings.envs * self.settings.rollout)

    def collector(self, device: str, threads: int) -> Collector:
        return (ZeroCollector if self.settings.recipe == "zero" else AlphaGoCollector)(self, device)

    def update_rule(self, device: str, pool: Pool | None = None) -> UpdateRule:
        return (ZeroRule if self.settings.recipe == "zero" else AlphaGoRule)(self, device)

    def files(self) -> dict[str, bytes]:
        return {RECORDS_FILE: self.records.as_text().encode()} if self.records else {}


def self_play(
    game: str | None = None,
    *,
    config: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Learns a board game by tree search and self-play, and returns the finished `Run`.

    `game` is one of OpenSpiel's, such as `"connect_four"` or `"go(board_size=5)"`. `settings` are
    the flags of `gmac selfplay`, with underscores. The other arguments are as for `train`.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        request = GameRequest.parse(settings | {"game": game}, config)
        return start_self_play(request, command, resume=resume)


def start_self_play(request: GameRequest, command: Command, *, resume: bool) -> Run:
    if resume and (run := repeat_run(request, command)):
        return run
    job = GameJob.of(request)
    return launch(lambda _: job, request.resources, command)
