"""Starting a new run."""

from os import PathLike
from typing import Any

from gmac_dist.config import Request
from gmac_dist.driver.command import Callback, Command
from gmac_dist.driver.jobs import job_for, task_for
from gmac_dist.driver.launch import launch
from gmac_dist.driver.resume import repeat_run
from gmac_dist.envs.gym import Factory
from gmac_dist.runs.run import Run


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
    """Train on an Atari game, a Gymnasium id, or the environments that a function builds.

    `settings` are the flags of `gmac train`, with underscores. `wrappers`, `network` and `critic`
    also take objects. They win over the YAML file `config`, whose own code runs only on `trust`.
    With `resume`, a run of these settings in `out` is carried on rather than refused.

    `callback` gets each row of the metrics, about once a second, and stops the run by returning
    True. Ctrl-C saves the run, and then raises KeyboardInterrupt.
    """
    with Command(quiet=quiet, callback=callback).running() as command:
        request = Request.parse(settings | {"env": env}, config, trust=trust)
        return start_run(request, command, resume=resume)


def start_run(request: Request, command: Command, *, resume: bool) -> Run:
    if resume and (run := repeat_run(request, command)):
        return run
    task = task_for(request)
    # Refuses senseless combinations before a cluster is joined.
    request.announce_adjustments(job_for(request, task, "cpu").settings)
    return launch(lambda device: job_for(request, task, device), request.resources, command)
