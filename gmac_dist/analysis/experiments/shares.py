"""The share of the machine that a study gives to each of its runs."""

from collections.abc import Sequence
from typing import NamedTuple

from gmac_dist.algorithms.train import settings_for
from gmac_dist.config import Request, Resources, Settings
from gmac_dist.config.settings import Values
from gmac_dist.distributed.backends import Backend
from gmac_dist.distributed.placement import Planner
from gmac_dist.envs.task import Task

_USUAL_WORKERS = 4


class Shape(NamedTuple):
    arm: Values
    settings: Settings
    task: Task


def fixed_share(shapes: Sequence[Shape], backend: Backend) -> Values:
    """Resolves the machine settings that the user left open, equally for every arm.

    Async and sync differ only with two workers or more, so it takes at least two if it can.
    """
    asked, nodes = backend.resources, [node.total for node in backend.report()]
    joined, images = backend.is_cluster, any(s.task.spaces.images for s in shapes)
    cores = int(sum(node.cpus for node in nodes)) - joined * (asked.learner_cpus or 1)
    workers = asked.workers
    if workers is None:
        fitting = cores // (asked.cpus_per_worker or 1)
        most = min(_USUAL_WORKERS, max(1 if joined else 2, fitting))
        workers = max(n for n in range(1, most + 1) if not any(s.settings.envs % n for s in shapes))
    most_workers = max(1, *(shape.arm.get("workers") or workers for shape in shapes))
    # One machine goes to one image run at a time. A cluster is shared out in small equal parts.
    whole = images and not joined and workers > 0
    share: Values = {
        "workers": workers,
        "cpus_per_worker": asked.cpus_per_worker or (max(1, cores // most_workers) if whole else 1),
    } | fixed_devices(backend)
    given = without_automatic(asked.model_dump())
    return {name: given.get(name, value) for name, value in share.items()}


def without_automatic(values: Values) -> Values:
    """Drops the machine settings that are left to be chosen automatically."""
    open_choices = {name for name in Resources.model_fields if values.get(name) in (None, "auto")}
    return {name: value for name, value in values.items() if name not in open_choices}


def fixed_devices(backend: Backend) -> Values:
    """On a cluster, the learner's cores and the workers' device would depend on what is free."""
    on_cluster = {"learner_cpus": 1, "worker_device": "cpu"}
    return {"device": backend.device} | (on_cluster if backend.is_cluster else {})


def planner_for(values: Values, task: Task) -> Planner:
    """`values` are a run's settings, its device among them."""
    request, device = Request.parse(values), values["device"]
    settings = settings_for(request, task, device)
    needs = task.spaces.images, task.threaded, settings.send == "gradients"
    return Planner(settings, request.resources, device, *needs)
