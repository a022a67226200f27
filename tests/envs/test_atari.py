import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv

from gmac_dist.algorithms.rollout import join, stack_frames
from gmac_dist.algorithms.update import Replica
from gmac_dist.envs import atari
from gmac_dist.rl.noise import Purpose, env_keys, reset_seeds
from tests.support import first_weights, make_job, make_worker


def reference_emulators(game, num_envs, **options):
    """The emulator with its own frame stacking, seeded as a run with seed 0 is."""
    emulators = AtariVectorEnv(game, num_envs, num_threads=1, autoreset_mode="SameStep", **options)
    seeds = reset_seeds(env_keys(0, range(num_envs), 0, Purpose.TRAINING))
    return emulators, emulators.reset(seed=seeds)[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_rebuilt_stacks_equal_the_emulators_across_resets(monkeypatch, threads):
    limit = {"max_num_frames_per_episode": 90}
    monkeypatch.setattr(atari, "FRAMES_PER_EPISODE", 90)
    job = make_job("Breakout", envs=3, rollout=5)
    worker = make_worker(job, threads=threads)
    weights = first_weights(job)
    learner = Replica(job, "cpu")
    emulators, stacks = reference_emulators("breakout", 3, **limit)
    seen_finals = []
    predict = learner._predict_next
    learner._predict_next = lambda observations, *rest: (
        seen_finals.append(observations) or predict(observations, *rest)
    )

    resets = 0
    for _ in range(12):
        rollout, finals = worker.collect(weights).payload, {}
        rebuilt = learner.prepare([rollout], stale=False)[0].observations.unflatten(0, (5, 3))
        for t in range(5):
            np.testing.assert_array_equal(rebuilt[t].permute(0, 3, 1, 2), stacks)
            stacks, _, _, truncated, info = emulators.step(rollout.actions[t])
            finals |= {(b, t): info["final_obs"][b] for b in truncated.nonzero()[0]}
        if finals:
            expected = [finals[place] for place in sorted(finals)]
            np.testing.assert_array_equal(seen_finals[-1].permute(0, 3, 1, 2), expected)
        resets += len(finals)
    assert resets >= 6


def test_lives_end_returns_while_the_score_is_the_raw_total_of_the_episode():
    job = make_job("SpaceInvaders", envs=1, rollout=1200)
    chunk = make_worker(job).collect(first_weights(job))
    rollout, episode = chunk.payload, chunk.notes.endings[0]
    emulators, _ = reference_emulators("space_invaders", 1, reward_clipping=False)
    raw = [emulators.step(action)[1].item() for action in rollout.actions[: episode.length]]

    assert episode.score == sum(raw) > rollout.rewards[: episode.length].sum()
    assert set(rollout.rewards.ravel()) == {0, 1}
    assert rollout.terminated[: episode.length].sum() == 3
    assert (rollout.ages[3 : episode.length] == 3).all(), "a lost life must not clear the stack"
    steps = join([rollout], torch.device("cpu"))
    assert not stack_frames(steps.frames, steps.ages)[episode.length, ..., :3].any()


def test_an_unknown_action_is_an_error_and_not_a_hang():
    job = make_job("Pong")
    envs = job.task.build(1, 1, job.settings)
    envs.reset(np.array([0]))
    with pytest.raises(ValueError, match="below 6"):
        envs.send(np.array([6]))
