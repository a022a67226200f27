"""Build the report of gmac compare from existing runs and studies."""

from argparse import ArgumentParser
from pathlib import Path

from gmac_dist.cli.flags import add_report_arguments
from gmac_dist.config.values import whole_number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR", help="Runs, studies, or folders of them."
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="A lone study's own folder, or a new one under runs/.",
    )
    add_report_arguments(parser)
    parser.add_argument(
        "--trust", action="store_true", help="Run the code that the runs name, to evaluate them."
    )


def run(
    paths: list[Path], out: Path | None, episodes: str, reach: float | None, trust: bool
) -> None:
    from gmac_dist.experiments.comparison_report import report_on

    print(report_on(paths, out, whole_number("episodes", episodes, least=1), reach, trust))
