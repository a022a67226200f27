from functools import partial

import numpy as np
import pytest
import torch

from gmac_dist import Policy, TrainingError
from gmac_dist.algorithms.update import minibatches
from gmac_dist.config import Settings
from gmac_dist.engine.messages import Chunk, EpisodeEnd, Notes
from gmac_dist.engine.tally import Tally
from gmac_dist.networks.model import ActorCritic
from tests.support import first_weights, make_job, make_learner, make_worker
from tests.toys import Toy


def train(env="CartPole-v1", workers=1, **settings):
    learner = make_learner(make_job(env, **settings), workers)
    return learner.advance(0, 200).tally, learner.snapshot()


@pytest.mark.parametrize("seed", range(5))
def test_every_epoch_takes_every_sample_once(seed):
    length, num_envs, size = np.random.default_rng(seed).integers(1, 20, 3).tolist()
    parts = list(minibatches(length, num_envs, Settings(env="any", minibatch=size, epochs=3), 0))
    assert max(map(len, parts)) <= size
    for epoch in np.concatenate(parts).reshape(3, -1):
        assert sorted(epoch) == list(range(length * num_envs))


@pytest.mark.parametrize(
    "settings",
    [
        {"minibatch": 16},
        {"minibatch": 1, "epochs": 1},
        {"minibatch": 2, "send": "gradients", "epochs": 1},
        {"minibatch": 999, "schedule": "pipelined", "components": 1, "particles": 1},
        {"minibatch": 11, "schedule": "async", "batch": 50},
        {"algo": "a3c", "batch": 50},
        {"algo": "a2c", "schedule": "pipelined", "send": "gradients", "preset": "paper"},
    ],
    ids=str,
)
def test_sizes_that_do_not_divide(settings):
    tally, snapshot = train(workers=3, envs=5, rollout=7, steps=300, **settings)
    assert 300 <= tally.steps < 370
    assert tally.dropped_steps == 0
    assert all(np.isfinite(array).all() for array in snapshot.arrays.values())


@pytest.mark.parametrize("critic", ["iqac", "iqac-e"])
@pytest.mark.parametrize(
    "method",
    [{"schedule": "pipelined"}, {"schedule": "async"}, {"algo": "a3c"}, {"algo": "impala"}],
    ids=str,
)
def test_quantile_critics_learn_a_return_under_every_schedule(critic, method):
    """Rollouts of two steps never hold a whole episode, so the return must be bootstrapped."""
    settings = {"gamma": 0.5, "normalize_rewards": False, "quantiles": 8, "epochs": 1, "lr": 2e-3}
    job = make_job(Toy, critic=critic, envs=8, rollout=2, steps=3000, **settings, **method)
    learner = make_learner(job, workers=2)
    learner.advance(0, 200)
    model = ActorCritic(job.task.spaces, job.settings).restore(learner.snapshot().section("model"))
    returns = Policy(model, job.task.spaces, job.settings).value_distribution([0.0])
    assert returns.mean.item() == pytest.approx(1 + 0.5 + 0.25, abs=0.1)


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"algo": "a2c"}, [30]),
        ({"algo": "a2c", "schedule": "pipelined"}, [3, 27]),
        ({"algo": "a3c"}, [1, 1, 28]),
    ],
)
def test_staleness_of_each_schedule(settings, counts):
    tally, _ = train(workers=3, envs=3, rollout=4, steps=120, **settings)
    assert tally.staleness_counts == counts


def test_chunks_over_the_cap_are_dropped_and_still_counted():
    tally, _ = train(workers=3, algo="a3c", envs=3, rollout=4, steps=120, max_staleness=1)
    assert tally.staleness_max == 1
    assert tally.dropped_steps > 0
    assert tally.steps == 120 == 4 * tally.updates + tally.dropped_steps


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("critic", ["gmac", "scalar", "iqac"])
def test_payload_and_worker_count_do_not_change_the_experiment(algo, critic):
    common = {
        "algo": algo,
        "critic": critic,
        "envs": 5,
        "rollout": 32,
        "steps": 480,
        "quantiles": 4,
    }
    common |= {"minibatch": 50} if algo == "ppo" else {}
    common |= {"epochs": 1} if critic == "iqac" else {}  # Its ReLUs make rounding grow.
    reference_tally, reference = train(**common)
    for send in ("rollouts", "gradients"):
        tally, snapshot = train(workers=3, send=send, **common)
        assert tally.recent_scores == reference_tally.recent_scores
        for name, array in reference.section("model").items():
            np.testing.assert_allclose(snapshot.section("model")[name], array, atol=1e-5)


def test_the_flat_optimiser_is_torchs_adam_after_clipping():
    job = make_job("Pong", optimizer="adam", lr=0.01)
    ours, theirs = job.update_rule("cpu"), job.update_rule("cpu").replica
    reference = torch.optim.Adam(theirs.model.parameters(), lr=0.01, eps=1e-5)
    generator = torch.Generator().manual_seed(0)
    for scale in (1.0, 1e-5, 1.0):
        for parameter in theirs.model.parameters():
            parameter.grad.normal_(0, scale, generator=generator)
        ours.replica.flat.gradient.copy_(theirs.flat.gradient)
        norm = torch.nn.utils.clip_grad_norm_(theirs.model.parameters(), 0.5)
        reference.step()
        torch.testing.assert_close(ours.optimizer.step(), norm, rtol=1e-3, atol=0)
    torch.testing.assert_close(ours.replica.model.state_dict(), theirs.model.state_dict())


def test_rmsprop_starts_at_one_with_epsilon_inside_the_root():
    job = make_job(Toy, optimizer="rmsprop", optimizer_eps=0.1, lr=0.5, max_grad_norm=1e9)
    state = job.update_rule("cpu")
    before = state.replica.flat.parameters.clone()
    state.replica.flat.gradient.fill_(2)
    state.optimizer.step()
    step = 0.5 * 2 / (0.99 + 0.01 * 4 + 0.1) ** 0.5
    torch.testing.assert_close(state.replica.flat.parameters, before - step)


@pytest.mark.parametrize(("reward", "normalize"), [(1e6, True), (-1e-6, True), (5, False)])
def test_the_critic_learns_a_constant_return_of_any_size(reward, normalize):
    settings = {"envs": 4, "rollout": 8, "steps": 1600, "lr": 3e-3, "normalize_rewards": normalize}
    job = make_job(partial(Toy, length=1, reward=reward), **settings)
    (learner := make_learner(job)).advance(0, 200)
    model = ActorCritic(job.spaces, job.settings).restore(learner.weights())
    returns = Policy(model, job.spaces, job.settings).value_distribution([0.0])
    assert returns.mean.item() == pytest.approx(reward, rel=0.05)


def test_divergence_is_reported():
    with pytest.raises(TrainingError, match="diverged"):
        train(lr=1e38, envs=2, rollout=8, steps=1000)


def test_the_target_waits_for_twenty_episodes_and_for_every_restarted_env():
    lengths = iter([9, 9, 1, 50, 1, 50])  # The first two environments are built to be looked at.
    job = make_job(lambda: Toy(length=next(lengths)), envs=2, rollout=10, target_score=0)
    worker, tally, reached = make_worker(job), Tally(), []
    for generation in range(2):
        if generation:
            worker.assign(range(2), generation)
        for _ in range(5):
            tally.count([worker.collect(first_weights(job))], 0.0)
            reached.append(tally.reached_target(job.settings))
    assert reached == [False, False, False, False, True] * 2
    assert not Tally(episodes=19, recent_scores=[1] * 19).reached_target(job.settings)


def test_two_chunks_of_one_worker_count_one_after_the_other():
    first, second = (
        Chunk(0, range(2), 8, None, Notes([EpisodeEnd(t, 0, score, 1)], False))
        for t, score in ((3, 1.0), (0, 2.0))
    )
    episodes = Tally().count([first, second], 0.0)
    assert [(episode.steps, episode.score) for episode in episodes] == [(8, 1.0), (10, 2.0)]
