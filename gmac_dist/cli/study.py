"""Run a small study: of the critics' cost, of tabular methods, or of gradient estimators."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gmac_dist.config.values import whole_number


def add_arguments(parser: ArgumentParser) -> None:
    studies = parser.add_subparsers(dest="study", required=True)
    for name, study in _STUDIES.items():
        studies.add_parser(name, help=study.__doc__, description=study.__doc__, allow_abbrev=False)
    for name, episodes in (("tabular", "2000"), ("variance", "200k")):
        add = studies.choices[name].add_argument
        add("--episodes", default=episodes, metavar="N", help=f"To play ({episodes}).")
        add("--seed", default="0", metavar="N", help="Seeds the episodes (0).")
        add("--out", type=Path, metavar="DIR", help="A new folder under runs/.")


def run(study: str, **options: Any) -> None:
    print(_STUDIES[study](**options))


def _cost() -> str:
    """Parameters, FLOPs and times of the four critics, beside the published table."""
    from gmac_dist.studies.cost import study_cost

    return study_cost()


def _tabular(episodes: str, seed: str, out: Path | None) -> str:
    """Four ways to learn the return distribution of a small chain."""
    counts = whole_number("episodes", episodes, 1, 1_000_000), whole_number("seed", seed, 0)
    from gmac_dist.studies.tabular import study_tabular

    return study_tabular(*counts, out)


def _variance(episodes: str, seed: str, out: Path | None) -> str:
    """Bias and variance of policy-gradient estimators, against an exact gradient."""
    counts = (
        whole_number("episodes", episodes, 100, 2_000_000),
        whole_number("seed", seed, 0, 2**63),
    )
    from gmac_dist.studies.variance import study_variance

    return study_variance(*counts, out)


_STUDIES: dict[str, Any] = {"cost": _cost, "tabular": _tabular, "variance": _variance}
