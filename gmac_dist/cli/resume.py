"""Carry on a run from its newest checkpoint. Limits count over the whole run."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gmac_dist.cli.flags import add_run_arguments, add_settings
from gmac_dist.config.settings import RESUMABLE
from gmac_dist.driver.command import Command
from gmac_dist.machine import process_began


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac resume DIR [options]"
    add_run_arguments(parser)
    add_settings(parser, only=RESUMABLE)


def run(path: str, **options: Any) -> None:
    with Command(process_began()).running() as command:
        from gmac_dist.driver.resume import resume_run

        resume_run(Path(path), options, command)
