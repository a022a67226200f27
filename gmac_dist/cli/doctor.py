"""Check this machine or a cluster, and show the placement that a run would get."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_settings
from gmac_dist.config import Request


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac doctor [ENV] [--address ADDRESS] [any setting of gmac train]"
    parser.add_argument("env", nargs="?", default="Pong", metavar="ENV", help="To place (Pong).")
    add_settings(parser)


def run(**flags: Any) -> int:
    request = Request.parse(flags)
    from rich.console import Console
    from rich.table import Table

    from gmac_dist.driver.doctor import diagnose

    diagnosis = diagnose(request)
    table = Table("node", "CPUs free", "GPUs free", "/dev/shm", "ROMs", "gmac-dist", box=None)
    for total, free, facts in diagnosis.nodes:
        memory = facts and facts["shared_memory"]
        table.add_row(
            total.host + " (head)" * total.head,
            f"{free.cpus:g} of {total.cpus:g}",
            f"{free.gpus:g} of {total.gpus:g}",
            f"{memory / 2**30:.2f} GiB" if memory else "-",
            *((str(facts["roms"]), facts["versions"]["gmac-dist"]) if facts else ("-", "-")),
        )
    Console(markup=False, highlight=False).print(table)
    print("\nVersions:", ", ".join(map(" ".join, diagnosis.versions.items())))
    if diagnosis.placement:
        print(f"{request.given['env']} would get: {diagnosis.placement}")
    for problem in diagnosis.problems:
        kind = "Problem" if problem.blocks else "Warning"
        print(f"\n{kind}: {problem.what}\n    Fix: {problem.fix}")
    if not diagnosis.problems:
        print("No problems found.")
    return int(any(problem.blocks for problem in diagnosis.problems))
