"""Where the time goes in a GPU worker's chunk and in the learner's update, each by itself.

python benchmarks/profile_update.py [--SETTING=VALUE ...]
"""

import cProfile
import pstats
import sys
import time
from collections.abc import Callable

import torch

from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.config import Request
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.worker import Worker
from gmac_dist.machine import keep_freed_memory, usable_cores
from gmac_dist.networks.threads import set_cpu_threads

CALLS = 10


def profiled(title: str, work: Callable[[], object]) -> float:
    """Milliseconds per call. Waiting for the GPU shows in the calls that read from it."""
    for _ in range(5):
        work()
    began = time.perf_counter()
    with cProfile.Profile() as profile:
        for _ in range(CALLS):
            work()
        torch.cuda.synchronize()
    milliseconds = 1000 * (time.perf_counter() - began) / CALLS
    print(f"{title}, {CALLS} calls:")
    pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(18)
    return milliseconds


def main() -> None:
    set_cpu_threads(1)
    keep_freed_memory()
    given = dict(flag.removeprefix("--").replace("-", "_").split("=") for flag in sys.argv[1:])
    request = Request.parse({"env": "Breakout"} | given)
    job = job_for(request, task_for(request), "cuda")
    rule, worker = job.update_rule("cuda"), Worker(job, "cuda", usable_cores())
    worker.assign(range(job.settings.envs), generation=0)
    weights = Weights(0, rule.weights())
    chunk = worker.collect(weights)
    collecting = profiled("The worker", lambda: worker.collect(weights))
    training = profiled("The learner", lambda: rule.update([(0, chunk)], 1, job.settings.lr))
    worker.close()
    print(f"{chunk.steps:,} steps take {collecting:.0f} ms to play and {training:.0f} ms to learn")


if __name__ == "__main__":
    main()
