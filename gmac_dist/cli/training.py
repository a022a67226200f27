"""The commands that train."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gmac_dist.cli.flags import add_config, add_resume, add_run_arguments, add_settings
from gmac_dist.config import Request
from gmac_dist.config.settings import RESUMABLE
from gmac_dist.machine import process_began
from gmac_dist.run.command import Command
from gmac_dist.selfplay.settings import GAME_GROUPS, GameRequest


def train_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac train ENV [options]"
    parser.add_argument(
        "env",
        nargs="?",
        metavar="ENV",
        help="An Atari game (Pong, beam_rider), a Gymnasium id, module:Id or module:factory.",
    )
    add_config(parser)
    add_resume(parser)
    add_settings(parser)


def train(env: str | None, config: str | None, trust: bool, resume: bool, **flags: Any) -> None:
    """Train an agent."""
    request = Request.parse(flags | {"env": env}, config, trust=trust)
    with Command(process_began()).running() as command:
        from gmac_dist.algorithms.train import start_run

        start_run(request, command, resume=resume)


def resume_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac resume DIR [options]"
    add_run_arguments(parser)
    add_settings(parser, only=RESUMABLE)


def resume(path: str, **options: Any) -> None:
    """Continue a run from its newest checkpoint. Limits count over the whole run."""
    with Command(process_began()).running() as command:
        from gmac_dist.run.resume import resume_run

        resume_run(Path(path), options, command)


def selfplay_arguments(parser: ArgumentParser) -> None:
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


def selfplay(config: str | None, resume: bool, **flags: Any) -> None:
    """Learn a board game by search and self-play, as AlphaGo Zero did."""
    request = GameRequest.parse(flags, config)
    with Command(process_began()).running() as command:
        from gmac_dist.selfplay.job import start_self_play

        start_self_play(request, command, resume=resume)
