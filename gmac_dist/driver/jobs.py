"""From a request and its environment to a job."""

from gmac_dist.config import Request
from gmac_dist.envs.atari import AtariTask
from gmac_dist.envs.task import Task
from gmac_dist.training.messages import Job


def job_for(request: Request, task: Task, device: str) -> Job:
    """`device` is the learner's, which picks the preset unless the request names one."""
    settings = request.resolve(device, images=task.spaces.images, atari=isinstance(task, AtariTask))
    return Job(settings, task, request.resources.precision)
