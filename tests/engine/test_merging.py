from copy import deepcopy

import numpy as np
import pytest
import torch

from gmac_dist.engine.bfloat16 import Halved
from gmac_dist.engine.merging import merged
from gmac_dist.engine.schedules import ScheduleOptions
from gmac_dist.engine.tally import Tally
from tests.support import first_weights, make_job, make_worker

SHARES = range(1), range(1, 4), range(4, 6)


def chunks_of(job):
    return [(n, make_worker(job, ids).collect(first_weights(job))) for n, ids in enumerate(SHARES)]


@pytest.mark.parametrize(
    "method",
    [{"lstm": 4}, {"algo": "a2c", "send": "gradients"}, {"algo": "reinforce"}],
    ids=str,
)
def test_a_merged_chunk_trains_and_counts_as_its_parts(method):
    job = make_job("CartPole-v1", envs=6, rollout=32, optimizer="rmsprop", **method)
    chunks, outcomes = chunks_of(job), []
    one = merged(job, deepcopy(chunks[::-1]))
    assert [(worker, chunk.workers) for worker, chunk in one] == [(0, 3)]
    for batch in (chunks, one):
        rule, tally = job.update_rule("cpu"), Tally()
        metrics = rule.update(batch, 0, lr=0.01)
        outcomes.append((rule.export(), metrics, tally.count([c for _, c in batch], 0.0), tally))
    (arrays, metrics, *counted), (merged_arrays, merged_metrics, *merged_counted) = outcomes
    assert counted == merged_counted and counted[0]
    assert merged_metrics == pytest.approx(metrics, rel=1e-4, abs=1e-6)
    for name, array in arrays.items():
        np.testing.assert_allclose(merged_arrays[name], array, rtol=1e-5, atol=1e-7, err_msg=name)


def test_chunks_of_other_ages_and_batches_that_stay_on_their_workers_are_not_merged():
    job = make_job("CartPole-v1", envs=6, rollout=4)
    chunks = chunks_of(job)
    chunks[1][1].version = 1
    assert [(c.version, list(c.env_ids)) for _, c in merged(job, chunks)] == [
        (0, [0, 4, 5]),
        (1, [1, 2, 3]),
    ]
    job = make_job("CartPole-v1", envs=6, rollout=4, send="gradients")
    assert [worker for worker, _ in merged(job, chunks_of(job))] == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (ScheduleOptions("sync"), 64),
        (ScheduleOptions("async", 1024, round_steps=1024), 8),
        (ScheduleOptions("async", 24, round_steps=1024), 3),  # A group may not overfill a batch.
        (ScheduleOptions("async", 4, round_steps=1024), 1),
        (ScheduleOptions("async", 1024), 1),  # Whole episodes would hold each other up.
    ],
)
def test_how_many_workers_wait_for_each_other(options, size):
    assert options.group_size(on_node=64, in_all=128) == size


def test_halving_rounds_as_torch_does_and_only_the_first_values():
    values = np.random.default_rng(0).standard_cauchy(1000).astype(np.float32)
    values[:3] = np.inf, -0.0, 1e-40
    restored = Halved.of(values, 900).restored()
    assert (
        restored[:900].tobytes() == torch.tensor(values[:900]).bfloat16().float().numpy().tobytes()
    )
    assert restored[900:].tobytes() == values[900:].tobytes()


def test_an_environment_that_has_moved_may_be_in_a_merged_chunk_twice():
    job, tally = make_job("CartPole-v1", envs=6, rollout=4), Tally()
    chunks = [(n, make_worker(job, range(2)).collect(first_weights(job))) for n in range(2)]
    tally.count([chunk for _, chunk in merged(job, chunks)], 0.0)
    assert tally.steps == 16
