import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from gmac_dist import RefusedError
from tests.support import make_job
from tests.toys import Noisy, Toy


def single_env_of(env, **settings):
    job = make_job(env, **settings)
    return job.task.single_env(job.settings, pictures=False)


@pytest.mark.parametrize("game", ["breakout", "space_invaders"])
def test_the_single_emulator_shows_what_the_vector_one_does(game):
    vector = AtariVectorEnv(game, 1, reward_clipping=False, life_loss_info=True)
    stacks, info = vector.reset(seed=3)
    single_env = single_env_of(game)
    single_env.start_after(1)
    idle_frames = info["episode_frame_number"][0] - single_env._emulator.getEpisodeFrameNumber() + 1
    single_env._load(3)
    seen, rewards, lives = single_env.start_after(idle_frames), 0, info["lives"][0]
    first_lives = lives
    for action in np.random.default_rng(0).integers(4, size=(1000, 1)):
        assert np.abs(seen.astype(int) - stacks[0]).max() <= 1
        stacks, reward, _, _, info = vector.step(action)
        seen, earned, terminated, episode_over = single_env.step(action[0])
        assert (earned, terminated) == (reward[0], info["lives"][0] < lives)
        rewards, lives = rewards + earned, info["lives"][0]
        if episode_over:
            break
    assert rewards > 0
    assert lives < first_lives


@pytest.mark.parametrize("env", ["Breakout", "Seaquest", "Pendulum-v1", "Hopper-v5"])
def test_another_env_goes_on_from_a_mark_as_the_first_did(env):
    first, second = single_env_of(env), single_env_of(env)
    space = make_job(env).task.spaces.action
    space.seed(0)
    actions = [space.sample() for _ in range(120)]
    first.reset(5)
    before = [first.step(action) for action in actions[:60]]
    np.testing.assert_array_equal(second.return_to(first.mark(), 1), before[-1].observation)
    for action in actions[60:]:
        np.testing.assert_equal(second.step(action), first.step(action))


def test_qbert_goes_on_exactly_from_where_its_saved_states_do_not():
    first, second = single_env_of("Qbert"), single_env_of("Qbert")
    first.reset(0)
    second.return_to(first.mark(), 1)
    for action in np.random.default_rng(0).integers(6, size=50):
        np.testing.assert_equal(second.step(action), first.step(action))


@pytest.mark.parametrize(
    ("env", "keywords"),
    [(Noisy, {"length": 99}), ("ALE/Pong-v5", {}), ("Pong", {"repeat_action_probability": 0.25})],
)
def test_chance_after_a_mark_follows_the_new_seed(env, keywords):
    single_env = single_env_of(env, env_kwargs=keywords)
    single_env.reset(0)
    for _ in range(30):
        single_env.step(0)
    mark = single_env.mark()

    def future(seed):
        single_env.return_to(mark, seed)
        return np.array([single_env.step(2 + t % 2).observation for t in range(20)])

    assert np.array_equal(future(1), future(1))
    assert not np.array_equal(future(1), future(2))


def test_an_environment_that_ignores_its_seed_cannot_go_back():
    class Unseeded(Toy):
        def observe(self):
            return np.float32([np.random.default_rng().normal()])

    single_env = single_env_of(Unseeded)
    single_env.reset(0)
    with pytest.raises(RefusedError, match="does not repeat itself"):
        single_env.return_to(single_env.mark(), 0)
