"""Opening a stored self-play run."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from gmac_dist.config import GameRequest, GameSettings, Resources
from gmac_dist.config.presets import Values
from gmac_dist.config.selfplay import RECORDS_FILE
from gmac_dist.driver.saved import (
    Stored,
    Which,
    read_checkpoint,
    read_whole_settings,
    restore_model,
)
from gmac_dist.errors import RefusedError
from gmac_dist.runs.folder import RunFolder
from gmac_dist.selfplay.agent import GameAgent
from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.job import GameJob
from gmac_dist.selfplay.networks import Team


@dataclass(frozen=True)
class StoredGame(Stored):
    settings: GameSettings
    team: Team

    @classmethod
    def open(cls, path: str | PathLike[str], which: str = "latest") -> Self:
        folder = RunFolder(Path(path))
        if not folder.holds_game():
            raise RefusedError(f"{folder.path} is a run of gmac train, not of gmac selfplay.")
        settings = read_whole_settings(folder, GameSettings, {})
        team = Team(find_game(settings.game), settings, "cpu", "auto")
        restore_model(team, checkpoint := read_checkpoint(folder, which), folder)
        return cls(folder, settings, checkpoint, team)

    def changed(self, changes: Values) -> tuple[GameJob, Resources]:
        records = self.folder.path / RECORDS_FILE if self.settings.records else None
        request = GameRequest.parse(self.settings.model_dump() | {"records": records} | changes)
        job = GameJob.of(request)
        if records and "records" in changes and job.files() != self.changed({})[0].files():
            raise RefusedError(f"{self.folder.path} holds another run: its records differ.")
        return job, request.resources

    def agent(self, simulations: int | str | None = None) -> GameAgent:
        changes = {} if simulations is None else {"simulations": simulations}
        settings = GameSettings(**GameRequest.parse(self.settings.model_dump() | changes).given)
        return GameAgent(find_game(settings.game), self.team, settings)


def load_agent(
    path: str | PathLike[str], *, checkpoint: Which = "latest", simulations: int | None = None
) -> GameAgent:
    """A self-play run's player. It searches as much as in training, unless told otherwise."""
    return StoredGame.open(path, checkpoint).agent(simulations)
