"""`gmac scale`: short runs at several worker counts, beside the environment's own ceiling."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from gmac_dist.actor_critic.job import ActorCriticJob
from gmac_dist.config import Request, Settings
from gmac_dist.config.presets import Values
from gmac_dist.config.values import whole_number
from gmac_dist.driver.jobs import task_for
from gmac_dist.driver.signals import Interrupts
from gmac_dist.envs.atari_stage import FRAMES_PER_STEP
from gmac_dist.errors import RefusedError
from gmac_dist.experiments.arms import label, parse_arms, require_own_parts, resolve_arm
from gmac_dist.experiments.packing import Booking, run_packed, space_of
from gmac_dist.experiments.scaling import PER_WORKER, TOTAL, Point, Scaling
from gmac_dist.experiments.scaling_report import write_scaling
from gmac_dist.experiments.shares import fixed_devices, planner_for, without_automatic
from gmac_dist.experiments.trial import Trial
from gmac_dist.runs.folder import RunFolder, claim_new_path
from gmac_dist.runtime.backends import Backend, open_backend
from gmac_dist.runtime.ceiling import environment_ceiling, network_bandwidth
from gmac_dist.runtime.placement import ShortfallError

_ENDLESS = {"steps": 10**15, "seconds": None, "target_score": None}
_DEFAULT_SECONDS = 10.0  # Of each run, after its warm-up.
_CEILING_SECONDS = 4.0


class Scale:
    def __init__(self, request: Request, workers: str, vary: Sequence[str]) -> None:
        self._resources, self._common = request.resources, request.as_values()
        words = re.split(r"[,\s]+", workers.strip(", "))
        self._counts = sorted({whole_number("workers", word, least=1) for word in words})
        self._seconds = self._common.get("seconds") or _DEFAULT_SECONDS
        self._arms = parse_arms(self._common, vary)
        for name in self._arms[0].keys() & {"workers", "cpus_per_worker"}:
            raise RefusedError(f"scale cannot vary {name}: it compares counts of like workers.")
        for name in self._arms[0].keys() & {"env_kwargs", "wrappers"}:
            raise RefusedError(f"scale cannot vary {name}: it measures one environment's ceiling.")
        if self._resources.out:
            RunFolder(self._resources.out).require_unused()
        self._task = task_for(request)
        require_own_parts(request, self._arms)

    def run(self, interrupts: Interrupts) -> int:
        """Returns how many runs failed."""
        env, frames = (
            self._task.name,
            FRAMES_PER_STEP if self._task.atari else None,
        )
        with open_backend(self._resources, interrupts.check, patient=False) as backend:
            points = [point for arm in self._arms for point in self._points(arm, backend)]
            scaling = Scaling(env, points, frames)
            folder = RunFolder(self._resources.out or claim_new_path(f"scale-{env}"))
            with folder.locked():
                self._measure_ceilings(scaling, backend, interrupts)
                self._train([point for point in points if point.fits], backend, interrupts)
                print(write_scaling(scaling, folder.path))
        return sum(bool(point.error) for point in points)

    def _points(self, arm: Values, backend: Backend) -> Iterator[Point]:
        most = {"workers": max(self._counts)}
        base = resolve_arm(self._common | most, arm, self._arms, self._task, backend.device)
        values = {"cpus_per_worker": 1} | fixed_devices(backend) | base.model_dump()
        values |= without_automatic(self._common | arm) | _ENDLESS
        cores = sum(node.total.cpus for node in backend.report())
        for mode in (TOTAL, PER_WORKER):
            for count in self._counts:
                envs = base.envs if mode == TOTAL else count * (base.envs // max(self._counts))
                batch = base.batch and max(1, base.batch * envs // base.envs)
                point = Point(arm, mode, values | {"workers": count, "envs": envs, "batch": batch})
                if (threads := count * values["cpus_per_worker"]) > cores:
                    point.flag = f"{threads} worker threads on {cores:g} cores."
                try:
                    backend.require_room(planner_for(point.values, self._task))
                except ShortfallError as shortfall:
                    point.flag, point.fits = shortfall.numbers, False
                yield point

    def _measure_ceilings(self, scaling: Scaling, backend: Backend, interrupts: Interrupts) -> None:
        """Once per count, on the seats that its workers get."""
        seconds, check = min(self._seconds, _CEILING_SECONDS), interrupts.check
        for point in scaling.points:
            if point.workers in scaling.ceilings or not point.fits:
                continue
            planner, copies = (
                planner_for(point.values, self._task),
                point.values["envs"] // point.workers,
            )
            assert isinstance(planner.settings, Settings)
            job = ActorCriticJob(planner.settings, self._task, "auto")
            with backend.seats(job, planner) as (parcel, placement):
                ceiling = environment_ceiling(parcel, placement.workers, copies, seconds, check)
                scaling.bandwidth = network_bandwidth(placement, check) or scaling.bandwidth
            scaling.ceilings[point.workers] = ceiling
            print(f"Ceiling, workers={point.workers}: {ceiling:,.0f} steps/s", flush=True)

    def _train(self, points: list[Point], backend: Backend, interrupts: Interrupts) -> None:
        """One at a time. At the largest count both modes are the same run, which is made once."""
        alike: dict[str, list[Point]] = defaultdict(list)
        for point in points:
            sizes = {name: point.values[name] for name in ("workers", "envs")}
            alike[label(point.arm | sizes)].append(point)
        with TemporaryDirectory() as scratch:
            bookings = []
            for number, (name, (first, *_)) in enumerate(alike.items()):
                trial = Trial(
                    name, f"{scratch}/{number}", first.values, steady_seconds=self._seconds
                )
                bookings.append(Booking(trial, planner_for(first.values, self._task)))
            outcomes = run_packed(bookings, space_of(backend), interrupts.check, alone=True)
            with closing(outcomes):
                for trial, error in outcomes:
                    summary = {} if error else RunFolder(Path(trial.folder)).read_summary()
                    for point in alike[trial.name]:
                        point.summary, point.error = summary, error or ""
