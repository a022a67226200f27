"""Measure throughput at several worker counts, and name the bottleneck."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_config, add_settings, add_vary
from gmac_dist.config import Request
from gmac_dist.driver.signals import Interrupts


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac scale ENV --workers 1,2,4 [--vary KEY=A,B] [any setting of gmac train]"
    parser.epilog = "Here --workers is a list, and --seconds is each run's time after warm-up (10)."
    parser.add_argument("env", metavar="ENV", help="As for train.")
    add_vary(parser)
    add_config(parser)
    add_settings(parser)


def run(
    vary: list[str], config: str | None, trust: bool, workers: str = "1,2,4", **flags: Any
) -> int:
    request, interrupts = Request.parse(flags, config, trust=trust), Interrupts()
    with interrupts.caught():
        from gmac_dist.experiments.scale import Scale

        return min(1, Scale(request, workers, vary).run(interrupts))
