"""Starting a new run."""

from dataclasses import replace
from os import PathLike
from typing import Any

from gymnasium.spaces import Discrete

from gmac_dist.algorithms.job import ActorCriticJob
from gmac_dist.algorithms.warm_start import with_network_of_source
from gmac_dist.config import Request, Settings
from gmac_dist.config.effects import Traits
from gmac_dist.distributed.backends import Backend
from gmac_dist.distributed.placement import Planner
from gmac_dist.engine.job import Job
from gmac_dist.envs.gym import Factory
from gmac_dist.envs.lookup import find_task, with_spaces
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.networks.own import OwnParts
from gmac_dist.run.command import Callback, Command
from gmac_dist.run.launch import launch
from gmac_dist.run.location import Run
from gmac_dist.run.resume import repeat_run


def train(
    env: str | Factory | None = None,
    *,
    config: str | PathLike[str] | None = None,
    trust: bool = False,
    resume: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains an agent, and returns the finished `Run`.

    - `env` is an Atari game, a Gymnasium id, or a function that builds an environment. If that
      takes `num_envs`, it must build a vector environment.
    - `settings` are the flags of `gmac train`, with underscores. `algo`, `wrappers`, `network` and
      `critic` also take Python objects.
    - `config` is a YAML file of settings, which `settings` override. Code that it names is imported
      only with `trust=True`.
    - `resume=True` continues a run of the same settings in `out`, if there is one.
    - `callback` gets each row of the metrics, about once a second. It stops the run by returning
      `True`. The row is a `dict`, and its method `policy()` gives the current `Policy`.
    - `quiet=True` hides the progress display.

    Ctrl-C saves the run, and then raises `KeyboardInterrupt`.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        request = Request.parse(settings | {"env": env}, config, trust=trust)
        return start_run(request, command, resume=resume)


def start_run(request: Request, command: Command, *, resume: bool) -> Run:
    if resume and (run := repeat_run(request, command)):
        return run
    task = task_for(request := with_network_of_source(request))
    # Refuses invalid combinations before a cluster is joined.
    request.announce_adjustments(job_for(request, task, "cpu", cores=1).settings)

    def job_on(backend: Backend) -> Job:
        job = job_for_backend(request, task, backend)
        for reason in ignored_settings(request, job.settings, task).values():
            raise RefusedError(reason)
        return job

    return launch(job_on, request.resources, command)


def task_for(request: Request) -> Task:
    given = request.given
    parts = given.get("env_kwargs", {}), given.get("wrappers", ())
    task = find_task(given["env"], request.consent, *parts)
    reading = {"image_kinds": given.get("image_kinds", "all"), "grids": given.get("grids", True)}
    task = with_spaces(task, replace(task.spaces, **reading))
    return task.try_out(request.resources.worker_timeout, masks=given.get("action_masks", True))


def settings_for(request: Request, task: Task, device: str, cores: int = 0) -> Settings:
    """`device` is the learner's, which picks the preset unless the request names one."""
    kind = {"images": task.spaces.spatial, "continuous": task.spaces.actions.dimensions > 0}
    settings = request.resolve(device, atari=task.atari, cores=cores, **kind)
    if settings.network in ("nature", "impala") and not task.spaces.images:
        raise RefusedError(
            f"The {settings.network} network needs images of at least 36 x 36, which "
            f"{settings.env} does not give. Use --network mlp or gmac."
        )
    if settings.lstm and task.skips_steps:
        raise RefusedError(
            f"{settings.env} spends a step on each reset, which an LSTM's rollouts cannot leave "
            "out. Give it the autoreset mode SameStep or Disabled, or leave out its wrappers."
        )
    if settings.critic == "q" and not isinstance(task.spaces.action, Discrete):
        raise RefusedError(
            f"The q critic has an output for each action, and {settings.env}'s actions are not "
            "Discrete. Use --critic q-sa."
        )
    return settings


def ignored_settings(request: Request, settings: Settings, task: Task) -> dict[str, str]:
    return request.ignored(settings, _traits(task))


def _traits(task: Task) -> Traits:
    spaces = task.spaces
    return Traits(spaces.images, task.atari, spaces.actions.dimensions > 0, not task.threaded)


def job_for_backend(request: Request, task: Task, backend: Backend) -> ActorCriticJob:
    """The job with as many environments as suit the backend's free cores."""
    planner = Planner.of(
        job_for(request, task, backend.device, 1), request.resources, backend.device
    )
    return job_for(request, task, backend.device, planner.worker_cores(backend.free_cores()))


def job_for(request: Request, task: Task, device: str, cores: int = 0) -> ActorCriticJob:
    settings = settings_for(request, task, device, cores)
    algorithm, precision = request.algorithm()[0], request.resources.precision
    if precision == "auto" and "target_kl" in algorithm.reads:
        precision = "float32"  # A trust region's steps are about as small as bfloat16's rounding.
    own = OwnParts.load(settings, request.consent)
    return ActorCriticJob(settings, task, precision, own, algorithm, request.resources.eager)
