import json
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import gmac_dist
from gmac_dist.envs.spaces import Spaces
from tests.support import make_job, make_learner
from tests.toys import Match, Strict

UNEVEN = Box(np.float32([-1, 10, -np.inf, 3, 2]), np.float32([5, 10.5, np.inf, np.inf, 2]))
IMAGE = Box(0, 255, (37, 37, 1), np.uint8)
PAIRS = [
    (Discrete(4, start=-7), Discrete(3, start=5)),
    (Box(-1, 1, (2, 3), np.float64), UNEVEN),
    (Box(0, 9, (), np.int64), Box(-0.1, 0.1, (2, 2), np.float64)),
    (MultiBinary(3), Box(2, 6, (2,), np.int32)),
    (MultiDiscrete([2, 3], start=[1, 4]), Box(0, 1, (), np.float32)),
    (Box(0, 255, (40, 48, 3), np.uint8), Discrete(1)),
    (Box(0, 255, (2, 40, 48), np.uint8), Discrete(2)),
    (Box(0, 255, (36, 36), np.uint8), Discrete(2)),
    (Box(0, 255, (5, 5, 3), np.uint8), Discrete(2)),
    (Tuple([Discrete(3), Dict(b=Box(0, 1, (2,)), a=MultiBinary(2))]), MultiBinary([2, 2])),
    (Dict(left=IMAGE, right=IMAGE), MultiDiscrete([[2, 5], [1, 3]], start=[[0, -2], [4, 0]])),
    (Dict(eye=IMAGE, speed=Box(0, 1, ())), MultiDiscrete([3], np.int32)),
    (Dict(only=IMAGE), MultiBinary(3)),
    (Dict(eye=IMAGE, depth=Box(0, 1, (2, 36, 36)), arm=Discrete(3)), Discrete(2)),
    (Box(-1, 1, (2, 36, 38, 3)), Discrete(2)),
]


@pytest.mark.parametrize(("observation", "action"), PAIRS, ids=str)
def test_training_honours_the_spaces(observation, action):
    job = make_job(partial(Strict, observation, action), envs=3, rollout=8, steps=72)
    assert make_learner(job).advance(0, 60).stopped_by == "steps"
    assert Spaces.from_json(json.loads(json.dumps(job.task.spaces.to_json()))) == job.task.spaces


@pytest.mark.parametrize(
    ("observation", "action"), [PAIRS[n] for n in (0, 1, 4, 9, 10, 11)], ids=str
)
def test_a_loaded_policy_honours_them_too(out, observation, action):
    env = partial(Strict, observation, action)
    policy = gmac_dist.load(gmac_dist.train(env, workers=0, rollout=4, steps=1, out=out).path)
    assert action.contains(policy.act(observation.sample()))
    batch = policy.act(policy.spaces.stack([observation.sample() for _ in range(50)]))
    assert len(batch) == 50
    assert all(action.contains(np.asarray(row)) for row in batch)


def test_unit_outputs_span_each_bounded_dimension():
    decoded = Spaces(Discrete(2), UNEVEN).actions.decode(np.float32([[-1] * 5, [1] * 5, [100] * 5]))
    expected = [[-1, 10, -1, 3, 2], [5, 10.5, 1, 4, 2], [5, 10.5, 100, 103, 2]]
    np.testing.assert_array_equal(decoded, expected)


def test_discrete_observations_are_one_hot_from_their_start():
    spaces = Spaces(Discrete(3, start=-1), Discrete(2))
    assert spaces.layout.encode(-1).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="within Discrete"):
        spaces.layout.encode(-2)


@pytest.mark.parametrize(("network", "steps"), [("gmac", 1920), ("impala", 1920)])
def test_a_policy_learns_from_a_picture_and_a_digit_together(out, network, steps):
    """Chance scores 0.83, the picture alone 1.33, the digit alone 1.5, and both 2."""
    settings = {"envs": 8, "rollout": 8, "minibatch": 32, "lr": 2e-3, "precision": "float32"}
    gmac_dist.train(Match, network=network, steps=steps, workers=0, out=out, **settings)
    assert gmac_dist.evaluate(out, env=Match, episodes=256)["mean"] > 1.65
