"""Show the critic's return distribution along a game, and check it against real returns."""

import os
import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout
from pathlib import Path

from gmac_dist.cli.flags import add_run_arguments
from gmac_dist.inspection.plan import Plan


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    for flag, default, text in (
        ("--steps", "3000", "Most steps of the game to play"),
        ("--states", "4", "States, evenly spaced, from which to sample real returns"),
        ("--returns", "64", "Real returns from each state"),
        ("--seed", "0", "Seeds the game and the actions"),
    ):
        parser.add_argument(flag, default=default, metavar="N", help=f"{text} ({default}).")
    parser.add_argument("--at", default="", metavar="I,J", help="Take the states at these steps.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Where to write (the run folder).")


def run(path: str, env: str | None, out: Path | None, **choices: str) -> None:
    plan = Plan.parse(**choices)
    # Gymnasium draws with pygame, which would look for a screen and a sound card.
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    from gmac_dist.inspection.report import inspect_run

    with redirect_stdout(sys.stderr):  # The environment's own prints.
        findings = inspect_run(Path(path), env, plan, out)
    print(findings)
