import numpy as np
import pytest

from gmac_dist.algorithms.rollout import made_up_rollout
from tests.support import first_weights, make_job, make_worker


@pytest.mark.parametrize(
    ("env", "critic"), [("Pong", "gmac"), ("Pendulum-v1", "scalar"), ("CartPole-v1", "iqac")]
)
def test_a_warm_up_has_the_real_shapes_and_leaves_no_trace_once_restored(env, critic):
    job = make_job(env, critic=critic, envs=2, rollout=4, optimizer="muon", schedule="pipelined")
    batch, results = [(0, make_worker(job).collect(first_weights(job)))], []
    for warmed_up in (False, True):
        rule = job.update_rule("cpu")
        if warmed_up:
            rule.warm_up()
        rule.restore(job.first_snapshot())
        rule.update(batch, 0, 1e-3)
        results.append(rule.export())
    np.testing.assert_equal(*results)
    for blank, real in zip(
        made_up_rollout(rule.model, job.task, job.settings), batch[0][1].payload, strict=True
    ):
        assert (blank.shape, blank.dtype) == (real.shape, real.dtype)
