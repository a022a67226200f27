"""Atari steps per second that one core of the learner takes in, from the wire to a batch.

The messages are those of nodes with 256 environments each, in a run with 2,048. They are
unpickled, decompressed and joined. A GPU learner then stacks the frames on its device.
"""

import pickle
import time
from statistics import median

import torch

from gmac_dist.algorithms.rollout import concatenate, join
from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.config import Request
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.worker import Worker
from gmac_dist.machine import keep_freed_memory

NODES, ENVS_PER_NODE, PLAYED = 8, 256, 16


def measure(game: str) -> str:
    request = Request.parse({"env": game, "envs": NODES * ENVS_PER_NODE})
    job = job_for(request, task_for(request), "cpu")
    worker, weights = Worker(job, "cpu", threads=1), Weights(0, job.update_rule("cpu").weights())
    worker.assign(range(PLAYED), generation=0)
    # Later rollouts of a few emulators stand in for many emulators, which take minutes to build.
    per_node = ENVS_PER_NODE // PLAYED
    rollouts = [worker.collect(weights).payload for _ in range(NODES * per_node)]
    by_node = (concatenate(rollouts[node::NODES]) for node in range(NODES))
    wire = [pickle.dumps(job.pack(rollout), protocol=5) for rollout in by_node]
    seconds = []
    for _ in range(15):
        began = time.process_time()
        join([job.unpack(pickle.loads(message)) for message in wire], torch.device("cpu"))
        seconds.append(time.process_time() - began)
    steps = job.settings.chunk_limit
    return f"| {game} | {steps / median(seconds):,.0f} | {sum(map(len, wire)) / steps:,.0f} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    print("| Game | Steps/s | Bytes per step |")
    for game in ("Pong", "Breakout", "Seaquest"):
        print(measure(game), flush=True)
