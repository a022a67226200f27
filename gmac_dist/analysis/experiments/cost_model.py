"""Predicts a run's steps per second from the costs of other runs. Pure arithmetic.

Each cost has a part per step, and a part per call: a forward pass, a chunk or an update. The
schedule says which costs add up and which overlap. The cores and the link set limits of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf
from statistics import fmean, median
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from gmac_dist.distributed.placement import merged_workers
from gmac_dist.engine.schedules import ScheduleOptions

_WORKER_PHASES = ("emulation", "inference", "backward", "worker_transfer", "delay")
_SATURATED = 0.8  # Workers that use this share of the cores are waiting for them.


@dataclass(frozen=True)
class Layout:
    """How a run divides its work, and what it runs on."""

    workers: int
    envs: int
    rollout: int
    batch: float  # Steps per update.
    schedule: str = "sync"
    send: str = "rollouts"
    threads: int = 1  # Of each worker.
    cores: float = inf  # That all processes share. Infinite if each has its own.
    nodes: int = 1  # That hold workers.
    bandwidth: float = inf  # Bytes per second of the learner's link. Infinite if it is not used.

    def calls(self) -> dict[str, tuple[float, float]]:
        """For each cost, its calls per step, and the share of it that is usually paid per call.

        The share is used only where the measured runs cannot tell the two parts apart.
        """
        passes, gradients = self.workers / self.envs, self.send == "gradients"
        chunks = passes / self.rollout
        schedule = ScheduleOptions(
            self.schedule, round(self.batch), round_steps=self.envs * self.rollout
        )
        on_node, remote = ceil(self.workers / self.nodes), self.bandwidth < inf
        messages = chunks / merged_workers(schedule, on_node, self.workers, remote=remote)
        return {
            "emulation": (passes, 0),
            "inference": (passes, 0.5),
            "backward": (chunks, 0),
            "worker_transfer": (chunks, 1),
            "delay": (chunks, 1),
            "learning": (messages, 1) if gradients else (1 / self.batch, 0),
            "learner_transfer": (messages, 1),
            "worker_cpu": (passes, 0),
            "other_cpu": (chunks, 0),
            "payload_bytes": (messages, gradients),
            "weight_bytes": (min(chunks, self.nodes / self.batch), 1),
        }


class CpuUse(NamedTuple):
    """The cores that a run kept busy while it trained."""

    workers: float
    rest: float  # The learner, the driver and Ray.


class Observation(NamedTuple):
    layout: Layout
    rate: float
    costs: dict[str, float]  # Seconds or bytes per step.

    @classmethod
    def of(cls, layout: Layout, summary: Mapping[str, Any], cpu: CpuUse | None) -> Self:
        """Without `cpu`, a process is taken to compute whenever it does not wait."""
        rate, breakdown = summary["steps_per_second"], summary["time_breakdown"]
        steps = rate * sum(breakdown["learner"].values())

        def seconds(role: str, phase: str) -> float:
            return breakdown[role].get(phase, 0) / steps

        phases = ("emulation", "inference", "learning", "transfer", "delay")
        work = {n: seconds("workers", p) for n, p in zip(_WORKER_PHASES, phases, strict=True)}
        learning, transfer = seconds("learner", "learning"), seconds("learner", "transfer")
        busy = sum(work.values())
        crowding = max(1, layout.workers * layout.threads / layout.cores)
        worker_cpu = cpu.workers / rate if cpu else busy * layout.threads / crowding
        if layout.workers * worker_cpu / busy >= _SATURATED * layout.cores:
            # Their clocks also ran while they queued for a core, which is no cost of the work.
            work = {name: cost / crowding for name, cost in work.items()}
        others = {
            "learning": learning,
            "learner_transfer": transfer,
            "worker_cpu": worker_cpu,
            "other_cpu": cpu.rest / rate if cpu else learning + transfer,
            "payload_bytes": summary["bytes_per_step"]["payload"],
            "weight_bytes": summary["bytes_per_step"]["weights"],
        }
        return cls(layout, rate, work | others)


class Prediction(NamedTuple):
    rate: float  # Steps per second.
    limit: str  # The workers, the learner, the cores or the link.


@dataclass(frozen=True)
class CostModel:
    costs: dict[str, tuple[float, float]]  # Per step, and per call.
    latency: float = 0.0  # Seconds of each rollout that go to round trips and the slowest worker.

    @classmethod
    def fit(cls, observations: Sequence[Observation]) -> Self:
        """The runs must share their environment, network, schedule and payload."""
        model = cls({name: _split(name, observations) for name in observations[0].costs})
        unexplained = []
        for layout, rate, costs in observations:
            explained = _predict(layout, costs, 0)
            # Workers that wait for something else hide their round trips.
            if layout.schedule == "sync" or explained.limit == "the workers":
                unexplained.append((1 / rate - 1 / explained.rate) * layout.envs * layout.rollout)
        return replace(model, latency=max(0, median(unexplained or [0])))

    def predict(self, layout: Layout) -> Prediction:
        calls = layout.calls()
        costs = {name: step + call * calls[name][0] for name, (step, call) in self.costs.items()}
        return _predict(layout, costs, self.latency)


def held_out(observations: Sequence[Observation], layout: Layout) -> Prediction | None:
    """The prediction from the runs with other worker counts alone, if there are any."""
    others = [each for each in observations if each.layout.workers != layout.workers]
    return CostModel.fit(others).predict(layout) if others else None


def _split(name: str, observations: Sequence[Observation]) -> tuple[float, float]:
    """A cost's parts per step and per call, by least squares. Neither can be negative."""
    calls = np.array([each.layout.calls()[name][0] for each in observations])
    costs = np.array([each.costs[name] for each in observations])
    if np.allclose(calls, calls[0], atol=0) or not costs.all():
        share = observations[0].layout.calls()[name][1]
        return (1 - share) * fmean(costs), share * fmean(costs / calls)
    # Relative errors, so that the dearest run does not decide alone.
    terms = np.column_stack([np.ones_like(calls), calls]) / costs[:, None]
    (per_step, per_call), _ = nnls(terms, np.ones_like(costs))
    return float(per_step), float(per_call)


def _predict(layout: Layout, costs: Mapping[str, float], latency: float) -> Prediction:
    """All times are wall-clock seconds per step of the whole run."""
    learner = costs["learning"] + costs["learner_transfer"]
    workers = sum(costs[phase] for phase in _WORKER_PHASES) / layout.workers
    round_trips = latency / (layout.envs * layout.rollout)
    link = (costs["payload_bytes"] + costs["weight_bytes"]) / layout.bandwidth
    times = {"the learner": learner, "the link": link}
    if layout.schedule == "sync":
        cores = costs["worker_cpu"] / layout.cores
        crowded = layout.workers * layout.threads > layout.cores and cores > workers
        times |= {"the cores": cores} if crowded else {"the workers": workers}
        total = sum(times.values()) + round_trips
    else:
        if layout.send == "gradients":  # A worker waits while its own gradient is applied.
            workers += learner / layout.workers
        times["the workers"] = workers + round_trips
        times["the cores"] = (costs["worker_cpu"] + costs["other_cpu"]) / layout.cores
        total = max(times.values())
    return Prediction(1 / total, max(times, key=times.__getitem__))
