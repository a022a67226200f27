"""The measurements of `gmac scale`, and their medians and ranges."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Any, NamedTuple, Self

from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.cost_model import CpuUse
from gmac_dist.config.settings import Values
from gmac_dist.run.bottleneck import Bottleneck, Breakdown, find_bottleneck

TOTAL, PER_WORKER = "fixed total of environments", "fixed number of environments per worker"


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(median(ordered), ordered[0], ordered[-1])


@dataclass
class Measurement:
    """One run. If it failed, it has an error in place of a summary."""

    seed: int
    summary: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    cpu: CpuUse | None = None
    other_cores: float | None = None  # That other work used meanwhile.

    @property
    def rate(self) -> float:
        return self.summary["steps_per_second"]

    @property
    def reached_target(self) -> bool:
        return self.summary.get("stopped_by") == "target_score"

    @property
    def breakdown(self) -> Breakdown:
        return self.summary["time_breakdown"]

    def share(self, role: str, *phases: str) -> float:
        seconds = self.breakdown[role]
        return sum(seconds.get(phase, 0) for phase in phases) / sum(seconds.values())


@dataclass
class Point:
    """One arm at one worker count."""

    arm: Values
    mode: str
    values: Values
    fits: bool = True
    flag: str = ""  # Why the count is above what the machines offer.
    speed_runs: list[Measurement] = field(default_factory=list)
    score_runs: list[Measurement] = field(default_factory=list)  # To the target score.

    @property
    def workers(self) -> int:
        return self.values["workers"]

    @property
    def target(self) -> float | None:
        return self.values["target_score"]

    @property
    def runs(self) -> list[Measurement]:
        return self.speed_runs + self.score_runs

    @property
    def error(self) -> str:
        return next((run.error for run in self.runs if run.error), "")

    @property
    def timed(self) -> list[Measurement]:
        """The speed runs that finished."""
        return [run for run in self.speed_runs if run.summary]

    @property
    def rate(self) -> Spread:
        return Spread.of(run.rate for run in self.timed)

    @property
    def typical(self) -> Measurement:
        """The run of median speed, or the slower of the middle two."""
        return sorted(self.timed, key=lambda run: run.rate)[(len(self.timed) - 1) // 2]

    @property
    def bottleneck(self) -> Bottleneck:
        found = find_bottleneck(self.typical.breakdown)
        assert found is not None
        return found

    @property
    def sampling_rate(self) -> float:
        """Steps per second of sampling time, which leaves out the learning that follows."""
        if self.values["schedule"] == "sync" and self.values["send"] == "rollouts":
            # Here the wall clock is exact, and includes the wait for the slowest worker.
            return median(run.rate / (1 - run.share("learner", "learning")) for run in self.timed)
        phases = ("emulation", "inference", "transfer", "delay")
        return median(run.rate / run.share("workers", *phases) for run in self.timed)

    @property
    def times_reached(self) -> int:
        return sum(run.reached_target for run in self.score_runs)

    def to_target(self, unit: str) -> Spread:
        """In `seconds` or `steps`. A run that was cut off or failed counts as infinitely slow."""
        return Spread.of(r.summary[unit] if r.reached_target else inf for r in self.score_runs)


@dataclass
class ScalingResults:
    env: str
    points: list[Point]
    frames_per_step: int | None
    ceilings: dict[int, float] = field(default_factory=dict)  # Steps per second, by workers.
    bandwidth: float | None = None  # Bytes per second to the learner's node.
    cores: float = inf  # Of this machine, or of the cluster's largest node.
    on_cluster: bool = False
    cutoff: float = inf  # Seconds that a run may take to reach the target score.
    unmeasured: list[Point] = field(default_factory=list)  # Only to be predicted.

    def arms(self) -> dict[str, list[Point]]:
        """The measured points, by arm."""
        found: dict[str, list[Point]] = {}
        for point in self.points:
            if point.timed:
                found.setdefault(label(point.arm), []).append(point)
        return found

    def series(self) -> dict[tuple[str, str], list[Point]]:
        """The measured points, by arm and mode."""
        found: dict[tuple[str, str], list[Point]] = {}
        for arm, points in self.arms().items():
            for point in points:
                found.setdefault((arm, point.mode), []).append(point)
        return found

    def figures_of(self, point: Point) -> dict[str, Any]:
        """Speed-ups are over the smallest count of the point's series."""
        first, rate = self.series()[label(point.arm), point.mode][0], point.rate.median
        speed_up, ceiling = rate / first.rate.median, self.ceilings[point.workers]
        return {
            "frames_per_second": self.frames_per_step and rate * self.frames_per_step,
            "speed_up": speed_up,
            "efficiency": speed_up * first.workers / point.workers,
            "sampling_steps_per_second": point.sampling_rate,
            "sampling_speed_up": point.sampling_rate / first.sampling_rate,
            "ceiling": ceiling,
            "ceiling_speed_up": ceiling / self.ceilings[first.workers],
            "bottleneck": point.bottleneck.name,
        }


def distinct(points: Iterable[Point]) -> list[Point]:
    """Without twins. Where the two series meet, their points share the same runs."""
    found: dict[str, Point] = {}
    for point in points:
        found.setdefault(name_of(point), point)
    return list(found.values())


def name_of(point: Point) -> str:
    return label(point.arm | {name: point.values[name] for name in ("workers", "envs")})
