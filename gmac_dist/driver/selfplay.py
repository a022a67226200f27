"""Starting a self-play run."""

from os import PathLike
from typing import Any

from gmac_dist.config import GameRequest
from gmac_dist.driver.command import Callback, Command
from gmac_dist.driver.launch import launch
from gmac_dist.driver.resume import repeat_run
from gmac_dist.runs.run import Run
from gmac_dist.selfplay.job import GameJob


def self_play(
    game: str | None = None,
    *,
    config: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Learn one of OpenSpiel's board games, such as "connect_four" or "go(board_size=5)".

    `settings` are the flags of `gmac selfplay`, with underscores. The rest is as for `train`.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        request = GameRequest.parse(settings | {"game": game}, config)
        return start_self_play(request, command, resume=resume)


def start_self_play(request: GameRequest, command: Command, *, resume: bool) -> Run:
    if resume and (run := repeat_run(request, command)):
        return run
    job = GameJob.of(request)
    return launch(lambda _: job, request.resources, command)
