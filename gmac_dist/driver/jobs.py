"""From a request to its environment, its settings and its job."""

from gymnasium.spaces import Discrete

from gmac_dist.actor_critic.job import ActorCriticJob
from gmac_dist.agent.own import OwnParts
from gmac_dist.config import Request, Settings
from gmac_dist.envs.lookup import find_task
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError


def task_for(request: Request) -> Task:
    given = request.given
    return find_task(
        given["env"], request.consent, given.get("env_kwargs", {}), given.get("wrappers", ())
    )


def settings_for(request: Request, task: Task, device: str) -> Settings:
    """`device` is the learner's, which picks the preset unless the request names one."""
    settings = request.resolve(device, images=task.spaces.images, atari=task.atari)
    if settings.critic == "q" and not isinstance(task.spaces.action, Discrete):
        raise RefusedError(
            f"The q critic has an output for each action, and {settings.env}'s actions are not "
            "Discrete. Use --critic q-sa."
        )
    return settings


def job_for(request: Request, task: Task, device: str) -> ActorCriticJob:
    settings = settings_for(request, task, device)
    own, precision = OwnParts.load(settings, request.consent), request.resources.precision
    if precision == "auto" and settings.algo == "trpo":
        precision = "float32"  # Its steps are about as small as bfloat16's rounding.
    return ActorCriticJob(settings, task, precision, own)
