"""Compare settings over several seeds. The same command again continues where it stopped."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_config, add_report_arguments, add_settings, add_vary
from gmac_dist.config import Request
from gmac_dist.driver.signals import Interrupts


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "gmac compare ENV... --vary KEY=A,B [--seeds N] [--out DIR] [any setting of gmac train]"
    )
    parser.add_argument(
        "names", nargs="+", metavar="ENV", help="As for train; atari57 is all 57 games."
    )
    add_vary(parser)
    parser.add_argument("--seeds", default="5", metavar="N", help="Per arm, from --seed on (5).")
    parser.add_argument(
        "--shard", default="0/1", metavar="I/N", help="Do only part I of N, as in a job array."
    )
    parser.add_argument("--dry-run", action="store_true", help="List the runs, and start none.")
    add_report_arguments(parser)
    add_config(parser)
    add_settings(parser)


def run(
    names: list[str],
    vary: list[str],
    seeds: str,
    episodes: str,
    reach: float | None,
    shard: str,
    dry_run: bool,
    config: str | None,
    trust: bool,
    **flags: Any,
) -> int:
    request = Request.parse(flags | {"env": names[0]}, config, trust=trust)
    with (interrupts := Interrupts()).caught():
        from gmac_dist.experiments.compare import Comparison

        comparison = Comparison(names, vary, seeds, episodes, request)
        return min(1, comparison.run(interrupts, shard, reach, dry_run))
