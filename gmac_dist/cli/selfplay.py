"""Learn a board game by search and self-play, as AlphaGo Zero did."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_config, add_resume, add_settings
from gmac_dist.config import GameRequest
from gmac_dist.config.selfplay import GAME_GROUPS
from gmac_dist.driver.command import Command
from gmac_dist.machine import process_began


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac selfplay GAME [options]"
    parser.add_argument(
        "game",
        nargs="?",
        metavar="GAME",
        help="One of OpenSpiel's, such as tic_tac_toe, connect_four or 'go(board_size=5)'.",
    )
    add_config(parser, code=False)
    add_resume(parser)
    add_settings(parser, groups=GAME_GROUPS)


def run(config: str | None, resume: bool, **flags: Any) -> None:
    request = GameRequest.parse(flags, config)
    with Command(process_began()).running() as command:
        from gmac_dist.driver.selfplay import start_self_play

        start_self_play(request, command, resume=resume)
