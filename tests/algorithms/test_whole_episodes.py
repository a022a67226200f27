from functools import partial

import numpy as np
import pytest
import torch

from gmac_dist import TrainingError
from gmac_dist.algorithms import sampler, update
from gmac_dist.algorithms.update import Replica
from tests.support import first_weights, make_job, make_learner, make_worker
from tests.toys import Toy


class Ragged(Toy):
    """Lasts from 1 to 12 steps, and pays the step's number."""

    steps_taken = 0

    def reset(self, **options):
        first = super().reset(**options)
        self.length = self.np_random.integers(1, 13)
        return first

    def pay(self, action):
        Ragged.steps_taken += 1
        return self.t


def test_an_advantage_without_a_critic_is_the_return_of_one_whole_episode():
    settings = {"gamma": 0.5, "normalize_rewards": False, "envs": 6, "rollout": 4}
    job, Ragged.steps_taken = make_job(Ragged, algo="reinforce", critic="none", **settings), 0
    chunks = [make_worker(job, s).collect(first_weights(job)) for s in (range(1), range(1, 6))]
    lengths = [ending.length for chunk in chunks for ending in chunk.notes.endings]
    assert len(lengths) == 6
    assert sum(chunk.steps for chunk in chunks) == sum(lengths) == Ragged.steps_taken
    assert len({len(chunk.payload.rewards) for chunk in chunks}) == 2, "one must need padding"

    samples, _ = Replica(job, "cpu").prepare([chunk.payload for chunk in chunks], stale=False)
    steps = [(t, length) for length in lengths for t in range(length)]
    assert samples.observations.flatten().tolist() == [t for t, _ in steps]
    returns = [sum(0.5 ** (k - t) * (k + 1) for k in range(t, length)) for t, length in steps]
    assert samples.advantages.tolist() == pytest.approx(returns)


@pytest.mark.parametrize(
    "method", [{"algo": "reinforce"}, {"critic": "none", "minibatch": 40, "epochs": 2}], ids=str
)
def test_payload_and_worker_count_do_not_change_the_experiment(method):
    results = []
    for workers, send in ((1, "rollouts"), (3, "rollouts"), (3, "gradients")):
        job = make_job("CartPole-v1", envs=5, rollout=8, steps=400, send=send, **method)
        learner = make_learner(job, workers)
        results.append((learner.advance(0, 99).tally.recent_scores, learner.weights()))
    for scores, weights in results[1:]:
        assert scores == results[0][0]
        torch.testing.assert_close(weights, results[0][1], atol=1e-4, rtol=1e-4)


def test_atari_episodes_are_whole_and_begin_afresh():
    job = make_job("Breakout", algo="reinforce", envs=2)
    worker = make_worker(job)
    for _ in range(2):
        chunk = worker.collect(first_weights(job))
        assert not chunk.payload.ages[0].any()
        for column, ending in enumerate(chunk.notes.endings):
            assert chunk.payload.terminated[: ending.length, column].sum() == 5, "lives"
            assert np.all(chunk.payload.episode_starts[ending.length : ending.length + 1, column])


def test_an_episode_that_never_ends_is_named(monkeypatch):
    monkeypatch.setattr(sampler, "LONGEST_EPISODE", 64)
    with pytest.raises(TrainingError, match="has not ended after 64 steps"):
        make_learner(make_job(partial(Toy, length=10**9), algo="reinforce")).advance(0, 9)


def test_async_waits_for_as_many_episodes_as_sync():
    job = make_job(Toy, algo="reinforce", schedule="async", envs=6, steps=54)
    assert [update.batch for update in make_learner(job, 3).advance(0, 9).staleness] == [18] * 3


def test_a_batch_taken_in_slices_has_the_same_gradient(monkeypatch):
    job = make_job("Breakout", algo="reinforce", envs=2)
    rollout, results = make_worker(job).collect(first_weights(job)).payload, []
    for rows, stale in ((10**6, False), (100, True)):
        monkeypatch.setitem(update.BACKWARD_ROWS, "cpu", rows)
        learner = Replica(job, "cpu")
        metrics = learner.backward(learner.prepare([rollout], stale=stale)[0])
        results.append((metrics, learner.flat.gradient))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
