"""Show the critic's return distribution along a game, and check it against real returns."""

from argparse import ArgumentParser
from dataclasses import fields
from pathlib import Path
from typing import Any

from gmac_dist.cli.flags import add_checkpoint, add_run_arguments
from gmac_dist.cli.quiet import environments_aside
from gmac_dist.config.consent import Consent
from gmac_dist.inspection.plan import Plan


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    for flag, default, text in (
        ("--steps", "3000", "Most steps of the game to play"),
        ("--states", "4", "States, evenly spaced, from which to sample real returns"),
        ("--returns", "64", "Real returns from each state"),
        ("--seed", "0", "Seeds the game and the actions"),
    ):
        parser.add_argument(flag, default=default, metavar="N", help=f"{text} ({default}).")
    parser.add_argument("--at", default="", metavar="I,J", help="Take the states at these steps.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="Where to write (the run folder).")


def run(path: str, checkpoint: str, out: Path | None, **options: Any) -> None:
    plan = Plan.parse(**{part.name: options.pop(part.name) for part in fields(Plan)})
    from gmac_dist.inspection.report import inspect_run

    with environments_aside():
        findings = inspect_run(Path(path), Consent.from_arguments(**options), checkpoint, plan, out)
    print(findings)
