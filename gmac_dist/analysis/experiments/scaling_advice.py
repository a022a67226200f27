"""What `gmac scale` concludes: one piece of advice for each arm, and reasons for caution."""

from collections.abc import Callable, Iterator, Sequence
from math import isfinite

from gmac_dist.analysis.experiments.scaling import (
    TOTAL,
    Point,
    ScalingResults,
    Spread,
    distinct,
    name_of,
)

_GOOD_ENOUGH = 0.9  # Of the best speed.
_BUSY_SHARE, _BUSY_CORES = 0.1, 0.25  # Other work matters once it uses both of these.


def recommend(points: Sequence[Point]) -> tuple[Point, str]:
    """The best of one arm's measured points, and why."""
    raced = distinct(point for point in points if point.score_runs)
    if arrived := [point for point in raced if isfinite(point.to_target("seconds").median)]:
        chosen, best, tied = _fewest(arrived, lambda point: point.to_target("seconds"))
        seconds = chosen.to_target("seconds").median
        fact = (
            f"It reached {chosen.target:g} in {chosen.times_reached} of {len(chosen.score_runs)} "
            f"runs, with a median of {seconds:,.0f} s"
        )
        rival = f"{best.to_target('seconds').median:,.0f} s"
        compared = len(raced)
    else:
        # Only with equal environments does a step mean the same progress at every count.
        same = [point for point in points if point.mode == TOTAL] or points
        chosen, best, tied = _fewest(same, lambda p: Spread.of(1 / run.rate for run in p.timed))
        fact = f"It trains at {chosen.rate.median:,.0f} steps/s"
        if raced:
            unreached = f"No count reached {chosen.target:g} in most of its runs"
            fact = f"{unreached}, so this goes by speed alone. {fact}"
        rival, compared = f"{best.rate.median:,.0f} steps/s", len(same)
    if compared == 1:
        return chosen, f"{fact}, and no other count was measured."
    if not tied:
        return chosen, f"{fact}, the best of those measured."
    if chosen is best:
        return chosen, f"{fact}. Others came close, but none with fewer workers."
    return chosen, (
        f"{fact}. The best median, {rival} with --workers {best.workers} --envs "
        f"{best.values['envs']}, is within {1 - _GOOD_ENOUGH:.0%} of that or within the spread."
    )


def _fewest(points: Sequence[Point], time: Callable[[Point], Spread]) -> tuple[Point, Point, bool]:
    """The fewest workers that tie with the best, the best, and whether there is any tie."""
    best = min(points, key=lambda point: time(point).median)
    close = [
        point
        for point in points
        if _GOOD_ENOUGH * time(point).median <= time(best).median
        or time(point).low <= time(best).high
    ]
    # Noise must not choose between the series either, so a tie goes to the fixed total.
    return min(close, key=lambda point: (point.workers, point.mode != TOTAL)), best, len(close) > 1


def conclusions(scaling: ScalingResults) -> Iterator[str]:
    for arm, points in scaling.arms().items():
        chosen, reason = recommend(points)
        prefix, values = f"{arm}: " * bool(chosen.arm), chosen.values
        yield (
            f"{prefix}Use --workers {chosen.workers} --cpus-per-worker {values['cpus_per_worker']} "
            f"--envs {values['envs']}. {reason}"
        )
        # A fact only. The bottleneck's usual remedies could contradict what was measured.
        yield f"{prefix}{chosen.bottleneck.sentence[:-1]} at that count."


def cautions(scaling: ScalingResults) -> Iterator[str]:
    points = distinct(scaling.points)
    loads = [run.other_cores for p in points for run in p.runs if run.other_cores is not None]
    if busy := [load for load in loads if load >= max(_BUSY_CORES, _BUSY_SHARE * scaling.cores)]:
        yield (
            f"The machine was busy: other work used up to {max(busy):.1f} of its {scaling.cores:g} "
            f"cores, and disturbed {len(busy)} of {len(loads)} runs. An idle machine may be "
            "faster, and may favour more workers."
        )
    if scaling.on_cluster:
        yield "Other work on the cluster's nodes was not measured."
    if any(len(point.timed) == 1 or len(point.score_runs) == 1 for point in points):
        yield "Some figures come from a single run, so their spread is unknown."
    yield from dict.fromkeys(f"--workers {p.workers}: {p.flag}" for p in points if p.flag)
    for point in points:
        if point.error:
            failed = f"{sum(bool(run.error) for run in point.runs)} of {len(point.runs)} runs"
            yield f"{name_of(point)}: {failed} failed. {point.error.splitlines()[0]}"
