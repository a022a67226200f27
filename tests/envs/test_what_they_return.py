"""Whatever an environment returns is either read rightly or refused by name."""

import random
from fractions import Fraction
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import gmac_dist
from gmac_dist import Policy, RefusedError, TrainingError
from gmac_dist.envs.spaces import Spaces
from tests import awkward
from tests.awkward import Returns
from tests.support import make_job, saved

VECTOR, ZEROS = Box(-9, 9, (2,), np.float32), np.zeros(2, np.float32)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (awkward.BareReset, r"reset must return the pair \(observation, info\)"),
        (awkward.FourValues, "old Gym API.*GymV21CompatibilityV0"),
        (awkward.Divided, "integers from 0 to 255, not float32"),
        (partial(Returns, Tuple([Discrete(2)] * 2), (0, 1, 1)), "tuple of 2 parts"),
        (partial(Returns, Dict(a=VECTOR), {"b": ZEROS}), "no part a"),
        (partial(Returns, VECTOR, None), "to hold numbers"),
    ],
)
def test_a_faulty_environment_is_refused_before_anything_starts(out, env, message):
    with pytest.raises(RefusedError, match=message):
        gmac_dist.train(env, out=out)
    assert not out.exists()


def one_step(space, first, then):
    """In the second step, so that the check before training does not see it."""
    job = make_job(partial(Returns, space, first, then, after=1))
    envs = job.task.build(3, 1, job.settings)
    envs.reset(np.arange(3))
    for _ in range(2):
        envs.send(np.zeros(3, int))
        step = envs.receive()
    return step


NUMBER_FORMS = [float, int, np.float16, np.float32, np.float64, np.int8, np.array, Fraction]
NUMBER_FORMS += [lambda x: [x], lambda x: np.float32([x]), lambda x: np.full((1, 1), x)]
NUMBER_FORMS += [torch.tensor, lambda x: torch.tensor([float(x)], requires_grad=True)]


@pytest.mark.parametrize("seed", range(30))
def test_a_reward_or_a_flag_in_any_form_of_one_number_is_read(seed):
    draw = random.Random(seed)
    numbers = draw.randint(-9, 9), draw.randint(0, 1), draw.randint(0, 1)
    forms = (draw.choice(NUMBER_FORMS + [bool] * (n > 0))(x) for n, x in enumerate(numbers))
    step = one_step(VECTOR, ZEROS, (ZEROS, *forms, {}))
    assert (step.rewards[0], step.terminated[1], step.truncated[2]) == numbers


@pytest.mark.parametrize("value", [None, "1", [1, 2], np.zeros(2), np.zeros(0), 1j, {"a": 1}])
def test_a_reward_that_is_not_one_number_is_refused_by_name(value):
    with pytest.raises(TrainingError, match="The reward must be one number"):
        one_step(VECTOR, ZEROS, (ZEROS, value, False, False, {}))


def random_space(draw):
    sides = [draw.randint(36, 40) for _ in range(2)]
    shape = draw.choice([sides, [*sides, 3], [2, *sides], [4, *sides, 3], [2, 3, *sides]])
    low, high, dtype = draw.choice([(0, 255, "u1"), (0, 255, "i8"), (0, 1, "f4"), (-1, 1, "f8")])
    small = [draw.randint(2, 4) for _ in range(draw.randint(1, 3))]
    return draw.choice(
        [
            *[Box(low, high, shape, np.dtype(dtype).type)] * 3,
            Box(-5, 5, small, draw.choice([np.float32, np.float64, np.int32])),
            Discrete(5, start=-2),
            MultiDiscrete(small),
            MultiBinary(small),
        ]
    )


def slow_encoding(space, value):
    """Pixel by pixel. An image has two long sides, and everything else is a channel."""
    if not isinstance(space, Box) or max(space.shape) < 36:
        return gymnasium.spaces.flatten(space, value)
    first = next(axis for axis, size in enumerate(space.shape) if size >= 36)
    rows, columns = space.shape[first : first + 2]
    pixels = [
        [
            value[(..., y, x, *[slice(None)] * (value.ndim - first - 2))].ravel()
            for x in range(columns)
        ]
        for y in range(rows)
    ]
    low, high = space.low.flat[0], space.high.flat[0]
    return (np.array(pixels, float) - low) / (float(high) - low) * 255


@pytest.mark.parametrize("seed", range(40))
def test_a_member_of_the_space_arrives_whole_in_any_container(seed):
    draw = random.Random(seed)
    (space := random_space(draw)).seed(seed)
    value = space.sample()
    given = draw.choice([np.array, torch.tensor, lambda x: np.asarray(x).tolist()])(value)
    step = one_step(space, space.sample(), (given, 0.0, False, False, {}))
    np.testing.assert_allclose(step.frames[0], slow_encoding(space, value), atol=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_anything_else_is_refused_by_training_and_by_a_policy_alike(seed):
    draw = random.Random(seed)
    (space := random_space(draw)).seed(seed)
    value = np.asarray(space.sample())
    spoilt = [np.stack([value] * 2, -1)[None], np.full(value.shape, np.nan), value.astype(str)]
    if value.size > 1:
        spoilt += [value.flat[0], value[1:]]
    if value.dtype.kind != "f":
        spoilt += [value + 0.5]
    if not isinstance(space, Box) or Spaces(space, Discrete(2)).images:
        spoilt += [value.astype(int) + 1000]
    job = make_job(partial(Returns, space, value))
    policy = Policy(job.update_rule("cpu").model, job.spaces, job.settings)
    for bad in spoilt:
        with pytest.raises(TrainingError, match="cannot be trained on"):
            one_step(space, value, (bad, 0.0, False, False, {}))
        with pytest.raises(RefusedError):
            policy.act(bad)


@pytest.mark.parametrize(
    ("env", "channels"), [(awkward.stacked, 12), (partial(awkward.Divided, declared=True), 3)]
)
def test_stacks_and_float_images_get_convolutions_and_learn(out, capsys, env, channels):
    gmac_dist.train(env, workers=0, envs=8, rollout=8, minibatch=32, steps=1600, out=out)
    assert (
        f"Network: gmac, convolutions on an image of 36 x 36 x {channels}"
        in capsys.readouterr().out
    )
    assert gmac_dist.evaluate(out, env=env)["mean"] > 2.5  # Chance is 1.5.


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("workers", [0, 1])
def test_global_generators_follow_the_seed_and_the_callers_are_left_alone(tmp_path, workers):
    def scores(name, seed):
        random.seed(name), np.random.seed(len(name)), torch.manual_seed(len(name))
        before, settings = global_states(), {"seed": seed, "steps": 1, "out": tmp_path / name}
        run = gmac_dist.train(awkward.GlobalDice, workers=workers, **settings)
        evaluation = gmac_dist.evaluate(run.path, env=awkward.GlobalDice)
        assert global_states() == before
        return run.episodes["score"].tolist(), evaluation["scores"]

    first = scores("a", 0)
    assert scores("bb", 0) == first
    assert workers or scores("ccc", 1)[0] != first[0]


@pytest.mark.parametrize("field", ["observation", "reward"])
@pytest.mark.parametrize("at", [9, 100], ids=["in the first batch", "later"])
def test_one_glitch_leaves_learning_as_it_was(tmp_path, out, caplog, field, at):
    env = partial(awkward.Glitch, field, 1e6, at, tmp_path / "fuse")
    run = gmac_dist.train(env, workers=0, steps=60_000, out=out)
    assert f"{field} of 1e+06, an outlier" in caplog.text
    assert run.episodes["score"].tail(20).mean() > 300
    statistics = saved(out).section("statistics")
    assert statistics["observations/variance"].max() < 2
    assert statistics["returns/variance"] < 2000


def test_a_large_reward_that_recurs_is_soon_taken_at_its_size(out):
    class Jackpot(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, 1e6 if self.np_random.random() < 0.001 else 1.0, *rest

    gmac_dist.train("CartPole-v1", wrappers=Jackpot, workers=0, steps=20_000, out=out)
    assert saved(out).arrays["model/scaling.reward_limit"] >= 1e6


def test_ordinary_environments_meet_no_outliers(tmp_path, caplog):
    for env in ("FrozenLake-v1", "Taxi-v3", "Acrobot-v1", "Hopper-v5"):
        gmac_dist.train(env, workers=0, steps=6000, epochs=1, out=tmp_path / env)
    assert "outlier" not in caplog.text


def test_a_constant_scales_to_zero(out):
    gmac_dist.train(awkward.Constants, workers=0, steps=6000, out=out)
    seen = torch.tensor(awkward.Constants().reset(seed=0)[0])
    scaled = gmac_dist.load(out).model.normalizer(seen[None], torch.float32)[0]
    assert scaled[:4].all()
    assert not scaled[4:].any()
