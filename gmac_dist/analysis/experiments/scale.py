"""`gmac scale`: repeated runs at several worker counts, beside the environment's own ceiling."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product

from gmac_dist.algorithms.job import ActorCriticJob
from gmac_dist.algorithms.ppo import PPO
from gmac_dist.algorithms.train import task_for
from gmac_dist.analysis.experiments.arms import (
    parse_arms,
    require_effects,
    require_own_parts,
    resolve_arm,
)
from gmac_dist.analysis.experiments.scaling import (
    PER_WORKER,
    TOTAL,
    Point,
    ScalingResults,
    distinct,
    name_of,
)
from gmac_dist.analysis.experiments.scaling_report import write_scaling
from gmac_dist.analysis.experiments.scaling_runs import Order, measure
from gmac_dist.analysis.experiments.shares import fixed_devices, planner_for, without_automatic
from gmac_dist.config import Request, Settings
from gmac_dist.config.many_envs import ENVS_PER_CORE
from gmac_dist.config.settings import Values
from gmac_dist.config.values import whole_number
from gmac_dist.distributed.backends import Backend, open_backend
from gmac_dist.distributed.ceiling import environment_ceiling, network_bandwidth
from gmac_dist.distributed.placement import ShortfallError
from gmac_dist.envs.single_atari import FRAMES_PER_STEP
from gmac_dist.errors import RefusedError
from gmac_dist.networks.own import OwnParts
from gmac_dist.run.command import Interrupts
from gmac_dist.run.folder import RunFolder, claim_new_path

_ENDLESS = {"steps": 10**15, "seconds": None, "target_score": None, "eval_share": None}
_DEFAULT_SECONDS = 10.0  # Of each run, after its warm-up.
_DEFAULT_CUTOFF = 600.0  # Seconds of each run to the target score.
_CEILING_SECONDS = 4.0
_MOST_REPEATS = 100


class Scale:
    def __init__(
        self,
        request: Request,
        workers: str,
        vary: Sequence[str],
        repeats: str = "3",
        cutoff: float | None = None,
        predict: str | None = None,
    ) -> None:
        self._request, self._resources = request, request.resources
        self._common = request.as_values()
        self._counts = _counts("workers", workers)
        self._most = most = max(self._counts)
        self._asked_to_predict = predict is not None
        further = [2 * most, 4 * most] if predict is None else _counts("predict", predict)
        self._further = [count for count in further if count not in self._counts]
        self._repeats = whole_number("repeats", repeats, 1, _MOST_REPEATS)
        self._seconds = self._common.get("seconds") or _DEFAULT_SECONDS
        self._cutoff = _DEFAULT_CUTOFF if cutoff is None else cutoff
        self._arms = parse_arms(self._common, vary)
        if not 0 < self._cutoff < math.inf:
            raise RefusedError(f"--cutoff takes a positive number of seconds, not {cutoff:g}.")
        if cutoff and all((self._common | arm).get("target_score") is None for arm in self._arms):
            raise RefusedError("--cutoff limits the runs to a score, so it needs --target-score.")
        for name in self._arms[0].keys() & {"workers", "cpus_per_worker"}:
            raise RefusedError(f"scale cannot vary {name}: it compares counts of equal workers.")
        for name in self._arms[0].keys() & {"env_kwargs", "wrappers"}:
            raise RefusedError(f"scale cannot vary {name}: it measures one environment's ceiling.")
        if self._resources.out:
            RunFolder(self._resources.out).require_unused()
        self._task = task_for(request)
        require_own_parts(request, self._arms)

    def run(self, interrupts: Interrupts) -> int:
        """Returns how many runs failed."""
        with open_backend(self._resources, interrupts.check, patient=False) as backend:
            scaling = self._plan(backend)
            folder = RunFolder(self._resources.out or claim_new_path(f"scale-{scaling.env}"))
            with folder.locked():
                self._measure_ceilings(scaling, backend, interrupts)
                try:
                    self._train(scaling, backend, interrupts)
                except BaseException:
                    if scaling.arms():  # The finished runs may have taken hours.
                        print(write_scaling(scaling, folder.path))
                    raise
                print(write_scaling(scaling, folder.path))
        return sum(bool(run.error) for point in distinct(scaling.points) for run in point.runs)

    def _plan(self, backend: Backend) -> ScalingResults:
        frames = FRAMES_PER_STEP if self._task.atari else None
        cpus = [node.total.cpus for node in backend.report()]
        scaling = ScalingResults(self._task.name, [], frames, cores=max(cpus), cutoff=self._cutoff)
        scaling.on_cluster = backend.is_cluster
        for arm in self._arms:
            total = self._total_envs(arm, backend)
            for mode, count in product((TOTAL, PER_WORKER), self._counts + self._further):
                envs = total if mode == TOTAL else count * (total // self._most)
                if count in self._counts:
                    scaling.points.append(self._point(arm, mode, count, envs, backend, sum(cpus)))
                    continue
                try:
                    point = self._point(arm, mode, count, envs, backend, sum(cpus))
                    scaling.unmeasured.append(point)
                except RefusedError as error:
                    # The fixed total may well be too small for so many workers.
                    if self._asked_to_predict and mode == PER_WORKER:
                        raise RefusedError(f"Cannot predict {count} workers: {error}") from None
        largest = [p for p in scaling.points if p.mode == TOTAL and p.workers == self._most]
        require_effects(self._request, [(p.arm, p.values, self._task) for p in largest])
        return scaling

    def _total_envs(self, arm: Values, backend: Backend) -> int:
        """As given, or else enough to keep the most workers busy, in equal shares."""
        if (self._common | arm).get("envs"):
            return self._resolve(arm, {"workers": self._most}, backend).envs
        # For one worker, as the default number may be too small for the most.
        one = {"workers": 1, "stragglers": [0]}
        default = self._resolve(arm, one, backend).envs
        least = ENVS_PER_CORE * (self._resources.cpus_per_worker or 1)
        return self._most * max(least, math.ceil(default / self._most))

    def _resolve(self, arm: Values, sizes: Values, backend: Backend) -> Settings:
        """As `gmac train` would, so that what follows from the environments is the same."""
        others = {name: value for name, value in arm.items() if name not in sizes}
        return resolve_arm(self._common | sizes, others, self._arms, self._task, backend.device)

    def _point(
        self, arm: Values, mode: str, count: int, envs: int, backend: Backend, cores: float
    ) -> Point:
        sizes = {"workers": count, "envs": envs}
        settings = self._resolve(arm, sizes, backend)
        values = {"cpus_per_worker": 1} | fixed_devices(backend) | settings.model_dump()
        values |= without_automatic(self._common | arm) | sizes
        point = Point(arm, mode, values | {"batch": settings.batch, "seconds": None})
        if (threads := count * values["cpus_per_worker"]) > cores:
            point.flag = f"{threads} worker threads on {cores:g} cores."
        try:
            backend.require_room(planner_for(point.values, self._task))
        except ShortfallError as shortfall:
            point.flag, point.fits = shortfall.numbers, False
        return point

    def _measure_ceilings(
        self, scaling: ScalingResults, backend: Backend, interrupts: Interrupts
    ) -> None:
        """Measures once per worker count, on the resources that those workers get."""
        seconds, check = min(self._seconds, _CEILING_SECONDS), interrupts.check
        for point in scaling.points:
            if point.workers in scaling.ceilings or not point.fits:
                continue
            planner = planner_for(point.values, self._task)
            num_envs = point.values["envs"] // point.workers
            assert isinstance(planner.settings, Settings)
            job = ActorCriticJob(planner.settings, self._task, "auto", OwnParts(), PPO)
            with backend.allocations(job, planner) as (bundle, placement):
                ceiling = environment_ceiling(bundle, placement.workers, num_envs, seconds, check)
                scaling.bandwidth = network_bandwidth(placement, check) or scaling.bandwidth
            scaling.ceilings[point.workers] = ceiling
            print(f"Ceiling, workers={point.workers}: {ceiling:,.0f} steps/s", flush=True)

    def _train(self, scaling: ScalingResults, backend: Backend, interrupts: Interrupts) -> None:
        points = distinct(point for point in scaling.points if point.fits)
        orders = list(self._orders(points))
        to_score = sum(order.to_score for order in orders)
        plan = f"Timing {len(orders) - to_score} runs for {self._seconds:g} s each, after warm-up."
        if to_score:
            plan += f" Then {to_score} train to the score, for at most {self._cutoff:g} s each."
        print(plan, flush=True)
        with closing(measure(orders, self._task, backend, interrupts.check)) as measurements:
            for order, measurement in measurements:
                for point in scaling.points:
                    if name_of(point) == order.point:
                        runs = point.score_runs if order.to_score else point.speed_runs
                        runs.append(measurement)

    def _orders(self, points: list[Point]) -> Iterator[Order]:
        """Each repeat visits every point, and turns back, so that a drift favours no count."""
        for to_score, repeat in product((False, True), range(self._repeats)):
            for point in points[:: -1 if repeat % 2 else 1]:
                values = point.values | {"seed": point.values["seed"] + repeat}
                if not to_score:
                    yield Order(name_of(point), values | _ENDLESS, self._seconds)
                elif point.target is not None:
                    yield Order(name_of(point), values | {"seconds": self._cutoff})


def _counts(flag: str, listed: str) -> list[int]:
    words = re.split(r"[,\s]+", listed.strip(", "))
    return sorted({whole_number(flag, word, least=1) for word in words})
