"""The commands that compare runs, and that look at machines."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gmac_dist.cli.flags import add_config, add_report_arguments, add_settings, add_vary
from gmac_dist.config import Request
from gmac_dist.config.values import whole_number
from gmac_dist.run.command import Interrupts


def compare_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "gmac compare ENV... --vary KEY=A,B [--seeds N] [--out DIR] [any setting of gmac train]"
    )
    parser.add_argument(
        "names", nargs="+", metavar="ENV", help="As for train; atari57 is all 57 games."
    )
    add_vary(parser)
    parser.add_argument("--seeds", default="5", metavar="N", help="Runs per arm, from --seed (5).")
    parser.add_argument(
        "--shard", default="0/1", metavar="I/N", help="Do only part I of N, as in a job array."
    )
    parser.add_argument("--dry-run", action="store_true", help="Only show the plan and its time.")
    add_report_arguments(parser)
    add_config(parser)
    add_settings(parser)


def compare(
    names: list[str],
    vary: list[str],
    seeds: str,
    episodes: str,
    shard: str,
    dry_run: bool,
    config: str | None,
    trust: bool,
    **flags: Any,
) -> int:
    """Compare settings over several seeds. The same command again continues where it stopped."""
    shown = {name: flags.pop(name) for name in ("reach", "rank_by", "labels", "order")}
    request = Request.parse(flags | {"env": names[0]}, config, trust=trust)
    with (interrupts := Interrupts()).caught():
        from gmac_dist.analysis.experiments.compare import Comparison
        from gmac_dist.analysis.experiments.presentation import Presentation

        comparison = Comparison(names, vary, seeds, episodes, request)
        return min(1, comparison.run(interrupts, shard, Presentation.parse(**shown), dry_run))


def scale_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "gmac scale ENV --workers 1,2,4 [--target-score S] [--vary KEY=A,B] "
        "[any setting of gmac train]"
    )
    parser.epilog = (
        "Here --workers is a list, and --seconds is each timing's length after warm-up (10). "
        "With --target-score, each count also trains to that score."
    )
    add = parser.add_argument
    add("env", metavar="ENV", help="As for train.")
    add_vary(parser)
    add("--repeats", default="3", metavar="N", help="Runs per count, with seeds from --seed (3).")
    add(
        "--cutoff",
        type=float,
        metavar="SECONDS",
        help="How long a run may take to reach --target-score (600). --steps also ends it.",
    )
    add(
        "--predict",
        metavar="N,M",
        help="Worker counts to predict without running them (2 and 4 times the largest).",
    )
    add_config(parser)
    add_settings(parser)


def scale(
    vary: list[str],
    repeats: str,
    cutoff: float | None,
    predict: str | None,
    config: str | None,
    trust: bool,
    workers: str = "1,2,4",
    **flags: Any,
) -> int:
    """Measure speed and time to a score at several worker counts, and recommend one."""
    request, interrupts = Request.parse(flags, config, trust=trust), Interrupts()
    with interrupts.caught():
        from gmac_dist.analysis.experiments.scale import Scale

        return min(1, Scale(request, workers, vary, repeats, cutoff, predict).run(interrupts))


def report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR", help="Runs, studies, or folders of them."
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="Where to write. By default a single study's folder, or a new one under runs/.",
    )
    add_report_arguments(parser)
    parser.add_argument(
        "--trust", action="store_true", help="Run the code that the runs name, to evaluate them."
    )


def report(paths: list[Path], out: Path | None, episodes: str, trust: bool, **shown: Any) -> None:
    """Build the report of gmac compare from existing runs and studies."""
    from gmac_dist.analysis.experiments.comparison_report import report_on
    from gmac_dist.analysis.experiments.presentation import Presentation

    count = whole_number("episodes", episodes, least=1)
    print(report_on(paths, out, count, Presentation.parse(**shown), trust))


def study_arguments(parser: ArgumentParser) -> None:
    studies = parser.add_subparsers(dest="study", required=True)
    for name, study in _STUDIES.items():
        studies.add_parser(name, help=study.__doc__, description=study.__doc__, allow_abbrev=False)
    for name, episodes in (("tabular", "2000"), ("variance", "200k")):
        add = studies.choices[name].add_argument
        add("--episodes", default=episodes, metavar="N", help=f"Episodes to run ({episodes}).")
        add("--seed", default="0", metavar="N", help="Seeds the episodes (0).")
        add("--out", type=Path, metavar="DIR", help="A new folder under runs/.")


def study(study: str, **options: Any) -> None:
    """Run a small study: of the critics' cost, of tabular methods, or of gradient estimators."""
    print(_STUDIES[study](**options))


def _cost() -> str:
    """Parameters, FLOPs and times of the four critics, beside the published table."""
    from gmac_dist.analysis.studies.cost import study_cost

    return study_cost()


def _tabular(episodes: str, seed: str, out: Path | None) -> str:
    """Four ways to learn the return distribution of a small chain."""
    counts = whole_number("episodes", episodes, 1, 1_000_000), whole_number("seed", seed, 0)
    from gmac_dist.analysis.studies.tabular import study_tabular

    return study_tabular(*counts, out)


def _variance(episodes: str, seed: str, out: Path | None) -> str:
    """Bias and variance of policy-gradient estimators, against an exact gradient."""
    counts = (
        whole_number("episodes", episodes, 100, 2_000_000),
        whole_number("seed", seed, 0, 2**63),
    )
    from gmac_dist.analysis.studies.variance import study_variance

    return study_variance(*counts, out)


_STUDIES: dict[str, Any] = {"cost": _cost, "tabular": _tabular, "variance": _variance}


def doctor_arguments(parser: ArgumentParser) -> None:
    parser.usage = "gmac doctor [ENV] [--address ADDRESS] [any setting of gmac train]"
    parser.add_argument(
        "env", nargs="?", default="Pong", metavar="ENV", help="The environment to plan for (Pong)."
    )
    add_settings(parser)


def doctor(**flags: Any) -> int:
    """Check this machine or a cluster, and show the placement that a run would get."""
    request = Request.parse(flags)
    from rich.console import Console
    from rich.table import Table

    from gmac_dist.analysis.doctor import diagnose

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
    for gpu in diagnosis.good_gpus:
        print(f"{gpu} agrees with the CPU over a few updates.")
    if diagnosis.placement:
        print(f"{request.given['env']} would get: {diagnosis.placement}")
    for problem in diagnosis.problems:
        kind = "Problem" if problem.blocks else "Warning"
        print(f"\n{kind}: {problem.what}\n    Fix: {problem.fix}")
    if not diagnosis.problems:
        print("No problems found.")
    return int(any(problem.blocks for problem in diagnosis.problems))
