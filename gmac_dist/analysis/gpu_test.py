"""Compares a few updates on each GPU of this machine with the same updates on its CPU."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.config import Request
from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Chunk, Weights
from gmac_dist.engine.worker import Worker
from gmac_dist.networks.threads import cpu_threads

_SETTINGS = {"env": "Breakout", "preset": "gpu", "envs": 4, "rollout": 2, "epochs": 1}
_SETTINGS |= {"normalize_observations": False}  # Its statistics would outweigh the weights.
_UPDATES = 5  # The last is a replay of the captured graph.
_TOLERANCE = 0.1


class GpuResult(NamedTuple):
    number: int
    name: str
    disagreement: str | None


class _Outcome(NamedTuple):
    predictions: np.ndarray  # The critic's, while acting.
    losses: np.ndarray  # Of the first update.
    change: np.ndarray  # Of the weights, over all updates.


def try_gpus() -> list[GpuResult]:
    exact, halved = (_job(precision) for precision in ("float32", "auto"))
    results = []
    with cpu_threads(1), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        chunk = _collect(exact, "cpu")
        expected = _train(exact, "cpu", chunk)
        for number in range(torch.cuda.device_count()):
            with torch.cuda.device(number):
                try:
                    found = _train(exact, "cuda", chunk), _train(halved, "cuda", chunk, updates=1)
                    disagreement = _disagreement(expected, *found)
                except RuntimeError as error:
                    disagreement = f"training raised {error!r:.300}"
            results.append(GpuResult(number, torch.cuda.get_device_name(number), disagreement))
    return results


def _job(precision: str) -> Job:
    request = Request.parse(_SETTINGS | {"precision": precision})
    return job_for(request, task_for(request), "cuda")


def _collect(job: Job, device: str) -> Chunk:
    with closing(Worker(job, device, threads=1)) as worker:
        worker.assign(range(job.settings.envs), generation=0)
        return worker.collect(Weights(0, job.update_rule("cpu").weights()))


def _train(job: Job, device: str, chunk: Chunk, updates: int = _UPDATES) -> _Outcome:
    """Every device trains on the CPU's chunk, since one different action would change the rest."""
    rule = job.update_rule(device)
    before = rule.weights().copy()
    first, *_ = (rule.update([(0, chunk)], n, job.settings.lr) for n in range(updates))
    losses = np.array([first["critic_loss"], first["entropy"], first["grad_norm"]])
    return _Outcome(_collect(job, device).payload.predictions[0], losses, rule.weights() - before)


def _disagreement(expected: _Outcome, exact: _Outcome, halved: _Outcome) -> str | None:
    """The first mismatch, if any. In bfloat16 the weights drift, so only the start is compared."""
    pairs = {
        "its predictions": (exact.predictions, expected.predictions),
        "its losses": (exact.losses, expected.losses),
        "its changes to the weights": (exact.change, expected.change),
        "its predictions in reduced precision": (halved.predictions, expected.predictions),
        "its losses in reduced precision": (halved.losses, expected.losses),
    }
    for what, (found, wanted) in pairs.items():
        if not (gap := np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) <= _TOLERANCE:
            return f"{what} are off by {gap:.0%}"
    return None
