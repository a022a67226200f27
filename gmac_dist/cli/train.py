"""Train an agent."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_config, add_resume, add_settings
from gmac_dist.config import Request
from gmac_dist.driver.command import Command
from gmac_dist.machine import process_began


def add_arguments(parser: ArgumentParser) -> None:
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


def run(env: str | None, config: str | None, trust: bool, resume: bool, **flags: Any) -> None:
    request = Request.parse(flags | {"env": env}, config, trust=trust)
    with Command(process_began()).running() as command:
        from gmac_dist.driver.train import start_run

        start_run(request, command, resume=resume)
