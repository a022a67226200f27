"""The measurements of `gmac scale`, and what follows from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gmac_dist.config.presets import Values
from gmac_dist.experiments.arms import label
from gmac_dist.runs.bottleneck import Bottleneck, find_bottleneck

TOTAL, PER_WORKER = "fixed total of copies", "fixed copies per worker"
_GOOD_ENOUGH = 0.9  # Of the best rate.
_ASSUMED_BANDWIDTH = 10e9 / 8  # Bytes per second.


@dataclass
class Point:
    """One arm at one worker count."""

    arm: Values
    mode: str
    values: Values
    fits: bool = True
    flag: str = ""  # Why the count is above what the machines offer.
    summary: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def workers(self) -> int:
        return self.values["workers"]

    @property
    def rate(self) -> float:
        return self.summary["steps_per_second"]

    @property
    def bottleneck(self) -> Bottleneck:
        found = find_bottleneck(self.summary["time_breakdown"])
        assert found is not None
        return found

    def share(self, role: str, *phases: str) -> float:
        seconds = self.summary["time_breakdown"][role]
        return sum(seconds.get(phase, 0) for phase in phases) / sum(seconds.values())

    @property
    def sampling_rate(self) -> float:
        """Steps per second of the time spent sampling, so without the learning that follows."""
        if self.values["schedule"] == "sync" and self.values["send"] == "rollouts":
            # Here the wall clock tells, and counts the wait for the slowest worker too.
            return self.rate / (1 - self.share("learner", "learning"))
        return self.rate / self.share("workers", "emulation", "inference", "transfer", "delay")

    @property
    def worker_rate(self) -> float:
        """What one worker would give if it never waited."""
        return self.rate / self.workers / (1 - self.share("workers", "waiting"))


@dataclass
class Scaling:
    env: str
    points: list[Point]
    frames_per_step: int | None
    ceilings: dict[int, float] = field(default_factory=dict)  # Steps per second, by workers.
    bandwidth: float | None = None  # Bytes per second to the learner's node.

    def series(self) -> dict[tuple[str, str], list[Point]]:
        """The measured points, by arm and mode."""
        found: dict[tuple[str, str], list[Point]] = {}
        for point in self.points:
            if point.summary:
                found.setdefault((label(point.arm), point.mode), []).append(point)
        return found

    def figures_of(self, point: Point) -> dict[str, Any]:
        """Speed-ups are over the smallest count of the point's series."""
        first = self.series()[label(point.arm), point.mode][0]
        speed_up, ceiling = point.rate / first.rate, self.ceilings[point.workers]
        return {
            "frames_per_second": self.frames_per_step and point.rate * self.frames_per_step,
            "speed_up": speed_up,
            "efficiency": speed_up * first.workers / point.workers,
            "sampling_steps_per_second": point.sampling_rate,
            "sampling_speed_up": point.sampling_rate / first.sampling_rate,
            "ceiling": ceiling,
            "ceiling_speed_up": ceiling / self.ceilings[first.workers],
            "bottleneck": point.bottleneck.name,
        }

    def conclusions(self) -> Iterator[str]:
        for (arm, mode), points in self.series().items():
            if mode != TOTAL:
                continue
            points = [point for point in points if not point.flag] or points[:1]
            best = max(point.rate for point in points)
            enough = next(point for point in points if point.rate >= _GOOD_ENOUGH * best)
            largest, prefix = points[-1], f"{arm}: " * bool(points[0].arm)
            cpus, envs = enough.values["cpus_per_worker"], enough.values["envs"]
            limit = largest.bottleneck
            yield (
                f"{prefix}Use --workers {enough.workers} --cpus-per-worker {cpus} --envs {envs}: "
                f"the fewest workers within {1 - _GOOD_ENOUGH:.0%} of the best rate."
            )
            yield f"{prefix}{limit.sentence[:-1]} with --workers {largest.workers}. {limit.advice}"
            yield f"{prefix}{self._prediction(largest)}"

    def _prediction(self, point: Point) -> str:
        """Assumes that added workers are like these, and that costs per step stay the same."""
        capacity = point.rate / (1 - point.share("learner", "waiting"))
        sent = point.summary["bytes_per_step"]
        link = self.bandwidth or _ASSUMED_BANDWIDTH
        network = link / (sent["payload"] + sent["weights"]) / point.worker_rate
        source = "measured at" if self.bandwidth else "assumed to be"
        return (
            "Prediction, not a measurement: the learner saturates at about "
            f"{capacity / point.worker_rate:,.1f} workers and {capacity:,.0f} steps/s. Its network "
            f"link, {source} {link * 8e-9:.3g} Gbit/s, saturates at about {network:,.1f} workers."
        )
