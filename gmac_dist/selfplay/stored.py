"""Opening a stored self-play run."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from gmac_dist.config import Resources
from gmac_dist.config.consent import Consent
from gmac_dist.config.settings import Values
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.networks.network import choose_device
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.run.checkpoints import Checkpoint
from gmac_dist.run.files import RECORDS_FILE
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.stored import Stored, Which, restore_model
from gmac_dist.selfplay.agent import GameAgent
from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.job import GameJob
from gmac_dist.selfplay.networks import Team
from gmac_dist.selfplay.settings import GameRequest, GameSettings


@dataclass(frozen=True)
class StoredGame(Stored):
    description = (
        "a self-play run. It has a report of its own, and works with gmac resume, gmac eval, "
        "gmac play and gmac_dist.load_agent"
    )
    settings_type = GameSettings

    settings: GameSettings

    @classmethod
    def build(
        cls, folder: RunFolder, settings: GameSettings, checkpoint: Checkpoint, consent: Consent
    ) -> Self:
        run = cls(folder, settings, checkpoint)
        run.team("cpu")  # Refuses a checkpoint that does not fit the networks.
        return run

    def team(self, device: str) -> Team:
        team = Team(find_game(self.settings.game), self.settings, choose_device(device), "auto")
        restore_model(team, self.checkpoint.snapshot.section("model"), self.folder)
        return team

    def changed(self, changes: Values) -> tuple[GameJob, Resources]:
        records = self.folder.path / RECORDS_FILE if self.settings.records else None
        request = GameRequest.parse(self.settings.model_dump() | {"records": records} | changes)
        job = GameJob.of(request)
        if records and "records" in changes and job.files() != self.changed({})[0].files():
            raise RefusedError(f"{self.folder.path} holds another run: its records differ.")
        return job, request.resources

    def agent(self, simulations: int | str | None = None, device: str = "cpu") -> GameAgent:
        changes = {} if simulations is None else {"simulations": simulations}
        settings = GameSettings(**GameRequest.parse(self.settings.model_dump() | changes).given)
        return GameAgent(find_game(settings.game), self.team(device), settings)

    def evaluate(
        self,
        episodes: int,
        seed: int,
        device: str,
        simulations: int | str | None = None,
        **others: Any,
    ) -> dict[str, Any]:
        for name in others:
            raise RefusedError(f"A board game takes no {name}. To watch it, use gmac play.")
        agent = self.agent(simulations, device)
        with cpu_threads(min(4, usable_cores())):
            opponents = agent.opponents().items()
            results = {name: agent.play_against(each, episodes, seed) for name, each in opponents}
        return results["search"] | {"simulations": agent.settings.simulations, "opponents": results}


def load_agent(
    path: str | PathLike[str], *, checkpoint: Which = "latest", simulations: int | None = None
) -> GameAgent:
    """Loads the agent of the self-play run at `path`.

    `checkpoint` is `"latest"` or `"best"`. `simulations` is the search's budget per move, which by
    default is as in training.
    """
    return StoredGame.open(path, Consent(), checkpoint).agent(simulations)
