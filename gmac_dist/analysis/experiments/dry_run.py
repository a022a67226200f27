"""What `gmac compare --dry-run` says: the study in short, and roughly how long it will take."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from math import inf
from statistics import fmean
from time import monotonic

from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.study import Study
from gmac_dist.analysis.experiments.time_left import in_words
from gmac_dist.analysis.experiments.trial import Trial
from gmac_dist.config import Request
from gmac_dist.config.settings import Values
from gmac_dist.distributed.backends import Backend
from gmac_dist.engine.learner import Learner
from gmac_dist.engine.worker import LocalPool
from gmac_dist.networks.threads import cpu_threads

_MOST_LISTED = 12
_MOST_TIMED = 3
_START_SECONDS = 8.0  # Of a run, with its evaluation.
_TIMED_SECONDS = 0.5
_SMALL = 16  # Environments, and steps in a rollout.


def describe_study(study: Study, trials: Sequence[Trial], done: set[str]) -> str:
    if len(trials) <= _MOST_LISTED:
        return "\n".join(f"{'done' if t.name in done else 'to do':5}  {t.name}" for t in trials)
    entries = study.entries.values()
    axes = {
        "Environments": [entry.values["env"] for entry in entries],
        "Arms": [label(entry.arm) for entry in entries],
        "Seeds": list(map(str, study.seeds)),
    }
    return "\n".join(_listed(title, list(dict.fromkeys(names))) for title, names in axes.items())


def rough_time(trials: Sequence[Trial], backend: Backend) -> str:
    """Times a few small updates of the first runs on one core, and scales that up."""
    if not trials:
        return "Nothing is left to train."
    on_gpu, cores = backend.device == "cuda", sum(node.total.cpus for node in backend.report())
    rate = 1 / fmean(_seconds_per_step(trial.values, on_gpu) for trial in trials[:_MOST_TIMED])
    seconds = sum(
        min(t.values["steps"] / rate / cores, t.values["seconds"] or inf) + _START_SECONDS / cores
        for t in trials
    )
    bound = "at most" if trials[0].values["target_score"] is not None else "roughly"
    return (
        f"That is {sum(t.values['steps'] for t in trials):,} steps. At {rate:,.0f} steps/s a core, "
        f"as timed here, they would take {bound} {in_words(seconds)} on {cores:g} cores."
    )


def _seconds_per_step(values: Values, on_gpu: bool) -> float:
    """With a GPU to learn on, only the collecting takes the cores' time."""
    small = {name: min(values[name], _SMALL) for name in ("envs", "rollout")}
    small |= {"rollout": max(small["rollout"], values["n_step"]), "batch": None, "minibatch": None}
    alone = {"workers": 0, "address": None, "straggler_delay": 0, "schedule": "sync"}
    unlimited = {"steps": 10**12, "target_score": None, "init_from": None}
    request = Request.parse(values | small | alone | unlimited)
    job = job_for(request, task_for(request), "cpu")
    pool = partial(LocalPool, job, "cpu", 1)
    with cpu_threads(1), closing(Learner(job, "cpu", job.first_snapshot(), pool)) as learner:
        before = learner.advance(0, inf, pause_at=1).tally
        began, after = monotonic(), learner.advance(0, _TIMED_SECONDS).tally
        seconds = sum(after.worker_seconds.values()) - after.worker_seconds["waiting"]
        return (seconds if on_gpu else monotonic() - began) / (after.steps - before.steps)


def _listed(title: str, names: list[str]) -> str:
    rest = f"; and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return f"{title} ({len(names)}): {'; '.join(names[:_MOST_LISTED])}{rest}"
