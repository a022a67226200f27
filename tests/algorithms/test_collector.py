from functools import partial

import numpy as np
import psutil
import pytest
import torch

from gmac_dist.algorithms.update import Replica
from gmac_dist.config.registry import CRITICS
from tests.support import first_weights, make_job, make_worker
from tests.toys import Noisy, Toy

HALVES = (range(2), range(2, 5))


def test_no_transition_joins_two_episodes():
    job = make_job(partial(Toy, length=3, ending="truncated"), envs=1, rollout=10)
    chunk = make_worker(job).collect(first_weights(job))
    rollout = chunk.payload
    assert rollout.frames.ravel().tolist() == [0, 1, 2] * 3 + [0, 1]
    assert rollout.rewards.ravel().tolist() == [1] * 10
    assert rollout.truncated.ravel().nonzero()[0].tolist() == [2, 5, 8]
    assert rollout.final_frames.ravel().tolist() == [3, 3, 3]
    assert chunk.notes.endings == [(t, 0, 3.0, 3, {}) for t in (2, 5, 8)]


def test_scores_stay_raw_when_rewards_are_clipped():
    job = make_job(partial(Toy, reward=10.0), envs=1, rollout=3, clip_rewards=True)
    chunk = make_worker(job).collect(first_weights(job))
    assert chunk.payload.rewards.ravel().tolist() == [1, 1, 1]
    assert [ending.score for ending in chunk.notes.endings] == [30]


@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), ("terminated", 1), ("both", 1)])
def test_a_time_limit_bootstraps_from_the_final_observation(ending, target):
    env = partial(Toy, length=2, ending=ending)
    job = make_job(env, envs=2, rollout=4, gamma=0.9, critic="scalar")
    replica = Replica(job, "cpu")
    replica._predict_next = lambda observations, *_: 10 * observations  # The final one is 2.
    rollout = make_worker(job).collect(first_weights(job)).payload
    samples, _ = replica.prepare([rollout], stale=False)
    assert samples.targets[:, 0].view(4, 2)[1::2].flatten().tolist() == pytest.approx([target] * 4)


def test_two_seeds_on_two_workers_give_eight_streams():
    streams = set()
    for seed in (0, 1):
        job = make_job(Noisy, envs=4, rollout=4, seed=seed)
        for env_ids in (range(2), range(2, 4)):
            frames = make_worker(job, env_ids).collect(first_weights(job)).payload.frames
            streams |= {frames[:, column].tobytes() for column in range(2)}
    assert len(streams) == 8


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Pong"])
def test_one_worker_and_two_play_the_same_rollouts(env):
    job = make_job(env, envs=5, rollout=40)
    weights = first_weights(job)
    whole = make_worker(job).collect(weights).payload
    parts = [make_worker(job, env_ids).collect(weights).payload for env_ids in HALVES]
    for field, *pieces in zip(whole, *parts, strict=True):
        if field.dtype == np.float32:
            np.testing.assert_allclose(np.concatenate(pieces, 1), field, atol=1e-4)
        else:
            np.testing.assert_array_equal(np.concatenate(pieces, 1), field)


@pytest.mark.parametrize("critic", [name for name in CRITICS if name != "none"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pong"])
def test_averaged_worker_gradients_equal_the_central_gradient(env, critic):
    common = {"algo": "a2c", "critic": critic, "envs": 5, "rollout": 24}
    central, spread = make_job(env, **common), make_job(env, send="gradients", **common)
    weights, replica = first_weights(central), Replica(central, "cpu")
    rollout = make_worker(central).collect(weights).payload
    replica.backward(replica.prepare([rollout], stale=True)[0])

    gradients = [make_worker(spread, env_ids).collect(weights).payload for env_ids in HALVES]
    mean = sum(gradient.values * gradient.samples for gradient in gradients) / 120
    assert replica.flat.gradient.norm() > 0.01
    torch.testing.assert_close(torch.tensor(mean), replica.flat.gradient, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_worker_acts_on_the_weights_it_is_sent(precision):
    job = make_job("Pong", envs=1, rollout=2, precision=precision)
    worker, replica = make_worker(job), Replica(job, "cpu")
    for scale in (1.0, 1.2):
        weights = first_weights(job)
        weights = weights._replace(values=weights.values * scale)
        rollout = worker.collect(weights).payload
        replica.flat.load(weights.values)
        observations = replica.prepare([rollout], stale=False)[0].observations
        expected = replica.model.predict(replica.model(observations), None)
        np.testing.assert_allclose(rollout.predictions[:, 0], expected.detach(), atol=0.02)


def test_new_envs_do_not_leave_the_old_emulator_threads_behind():
    worker = make_worker(make_job("Pong", envs=2), threads=2)
    threads = psutil.Process().num_threads()
    worker.assign(range(2), generation=1)
    assert psutil.Process().num_threads() <= threads
