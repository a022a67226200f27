"""`gmac scale`: short runs at several worker counts, beside the environment's own ceiling."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gmac_dist.config import Request
from gmac_dist.config.presets import Values
from gmac_dist.config.values import whole_number
from gmac_dist.driver.signals import Interrupts
from gmac_dist.envs.atari import FRAMES_PER_STEP, AtariTask
from gmac_dist.envs.lookup import find_task
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.experiments.arms import label, parse_arms, resolve_arm
from gmac_dist.experiments.packing import Booking, run_packed, space_of
from gmac_dist.experiments.scaling import PER_WORKER, TOTAL, Point, Scaling
from gmac_dist.experiments.scaling_report import write_scaling
from gmac_dist.experiments.shares import planner_for
from gmac_dist.experiments.trial import Trial
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runtime.backends import Backend, open_backend
from gmac_dist.runtime.ceiling import environment_ceiling, network_bandwidth
from gmac_dist.runtime.cluster import JoinedCluster
from gmac_dist.runtime.placement import ShortfallError
from gmac_dist.training.messages import Job

_ENDLESS = {"steps": 10**15, "seconds": None, "target_score": None, "out": None}
_LONGEST_CEILING = 4.0  # Seconds.


@dataclass(frozen=True)
class Scale:
    request: Request
    counts: list[int]
    vary: Sequence[str]
    seconds: float  # Of each run, after its warm-up.

    def run(self, interrupts: Interrupts) -> int:
        """Returns how many runs failed."""
        common, out = self.request.as_values(), self.request.resources.out
        arms, task = parse_arms(common, self.vary), find_task(common["env"])
        if fixed := arms[0].keys() & {"workers", "cpus_per_worker"}:
            raise RefusedError(
                f"scale cannot vary {min(fixed)}: it compares counts of like workers."
            )
        if out:
            RunFolder(out).require_unused()
        with open_backend(self.request.resources, interrupts.check, patient=False) as backend:
            points = [
                point for arm in arms for point in self._points(common, arm, arms, task, backend)
            ]
            folder = out.expanduser() if out else claim_new_path(f"scale-{common['env']}")
            folder.mkdir(parents=True, exist_ok=True)
            scaling = Scaling(
                common["env"], points, FRAMES_PER_STEP if isinstance(task, AtariTask) else None
            )
            self._measure_ceilings(scaling, task, backend, interrupts)
            self._train(points, task, backend, interrupts)
        print(write_scaling(scaling, folder))
        return sum(bool(point.error) for point in points)

    def _points(
        self, common: Values, arm: Values, arms: list[Values], task: Task, backend: Backend
    ) -> list[Point]:
        joined = isinstance(backend, JoinedCluster)
        share = {"cpus_per_worker": 1, "device": backend.device}
        share |= {"learner_cpus": 1, "worker_device": "cpu"} if joined else {}
        given = {
            k: v for k, v in (common | arm).items() if not (k in share and v in ("auto", None))
        }
        most = max(self.counts)
        base = resolve_arm(common | {"workers": most}, arm, arms, task, backend.device)
        cores, points = sum(node.total.cpus for node in backend.report()), []
        for mode in (TOTAL, PER_WORKER):
            for count in self.counts:
                envs = base.envs if mode == TOTAL else count * (base.envs // most)
                sizes: Values = {"workers": count, "envs": envs, "rollout": base.rollout}
                sizes["batch"] = base.batch and max(1, base.batch * envs // base.envs)
                point = Point(arm, mode, share | base.model_dump() | given | sizes | _ENDLESS)
                try:
                    backend.require_room(planner := planner_for(point.values, task))
                except ShortfallError as shortfall:
                    point.flag, point.fits = shortfall.numbers, False
                if (
                    point.fits
                    and (threads := count * (planner.resources.cpus_per_worker or 1)) > cores
                ):
                    point.flag = f"{threads} worker threads on {cores:g} cores"
                points.append(point)
        return points

    def _measure_ceilings(
        self, scaling: Scaling, task: Task, backend: Backend, interrupts: Interrupts
    ) -> None:
        """Once per count, on the seats that its workers get."""
        points = {p.workers: p for p in reversed(scaling.points) if p.fits and p.mode == TOTAL}
        for count, point in sorted(points.items()):
            planner = planner_for(point.values, task)
            with backend.seats(Job(planner.settings, task, "auto"), planner) as (parcel, placement):
                copies, seconds = point.values["envs"] // count, min(self.seconds, _LONGEST_CEILING)
                ceiling = environment_ceiling(
                    parcel, placement.workers, copies, seconds, interrupts.check
                )
                scaling.bandwidth = (
                    network_bandwidth(placement, interrupts.check) or scaling.bandwidth
                )
            scaling.ceilings[count] = ceiling
            print(f"Ceiling with {count} workers' cores: {ceiling:,.0f} steps/s", flush=True)

    def _train(
        self, points: list[Point], task: Task, backend: Backend, interrupts: Interrupts
    ) -> None:
        """One at a time. At the largest count both modes are the same run, which is made once."""
        alike: dict[str, list[Point]] = {}
        for point in (point for point in points if point.fits):
            alike.setdefault(
                f"{label(point.arm)}: {point.workers} workers, {point.values['envs']} copies", []
            ).append(point)
        with TemporaryDirectory() as scratch:
            bookings = [
                Booking(
                    Trial(
                        name,
                        str(Path(scratch, str(number))),
                        first.values,
                        steady_seconds=self.seconds,
                    ),
                    planner_for(first.values, task),
                )
                for number, (name, (first, *_)) in enumerate(alike.items())
            ]
            with closing(
                run_packed(bookings, space_of(backend), interrupts.check, alone=True)
            ) as outcomes:
                for trial, error in outcomes:
                    summary = {} if error else RunFolder(Path(trial.folder)).read_summary()
                    for point in alike[trial.name]:
                        point.summary, point.error = summary, error or ""
                    outcome = (
                        f"failed: {error.splitlines()[0]}"
                        if error
                        else f"{summary['steps_per_second']:,.0f} steps/s"
                    )
                    print(f"{trial.name}: {outcome}", flush=True)


def parse_counts(text: str) -> list[int]:
    words = re.split(r"[,\s]+", text.strip(", "))
    return sorted({whole_number("workers", word, least=1) for word in words})
