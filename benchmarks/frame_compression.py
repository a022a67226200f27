"""What LZ4 gains on Atari rollouts, and on which links that pays."""

import time

from gmac_dist.algorithms.rollout import PackedRollout
from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.algorithms.update import Replica
from gmac_dist.config import Request
from gmac_dist.engine.messages import Weights
from gmac_dist.engine.worker import Worker

for game in ("Pong", "Breakout", "Qbert", "Seaquest"):
    request = Request.parse({"env": game, "envs": 8, "rollout": 128})
    job = job_for(request, task_for(request), "cpu")
    worker = Worker(job, "cpu", threads=1)
    worker.assign(range(8), generation=0)
    rollout = worker.collect(Weights(0, Replica(job, "cpu").flat.values.numpy())).payload
    PackedRollout.of(rollout).unpack()  # Warm-up.
    began = time.perf_counter()
    packed = PackedRollout.of(rollout)
    packed.unpack()
    seconds, raw, sent = (
        time.perf_counter() - began,
        rollout.frames.nbytes,
        sum(map(len, packed.blocks)),
    )
    print(
        f"{game:9} {raw / sent:5.1f} times smaller, {1e6 * seconds / 1024:.1f} us per step;"
        f" quicker on links under {(raw - sent) * 8e-9 / seconds:.0f} Gbit/s"
    )
