from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import gmac_dist
from gmac_dist.cli import main
from tests.support import ROOT
from tests.toys import Match, Strict

UNEVEN = Box(np.float32([-1, 10, -np.inf]), np.float32([5, 10.5, np.inf]))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pong", {"network": "impala"}),
        (Match, {"lstm": 8, "critic": "iqac"}),
        (
            partial(Strict, MultiDiscrete([2, 3], start=[1, 4]), UNEVEN),
            {"critic": "q-sa", "torsos": "separate"},
        ),
        ("CartPole-v1", {"critic": "q"}),
        (partial(Strict, Box(-1, 1, (2, 36, 38, 3)), Discrete(2)), {}),
        (partial(Strict, Box(101325.3, 101325.3, (2,)), Discrete(2)), {}),
    ],
    ids=["atari", "nested", "continuous", "table", "stacked floats", "constants"],
)
def test_onnx_runtime_agrees_with_load(out, env, settings):
    gmac_dist.train(env, envs=2, rollout=8, steps=32, workers=0, out=out, **settings)
    assert main(["export", str(out)]) == 0
    policy, file = gmac_dist.load(out), out / "policy.onnx"
    assert str(ROOT).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    policy.spaces.observation.seed(0)
    for size in (1, 5):
        batch = policy.spaces.stack([policy.spaces.observation.sample() for _ in range(size)])
        lstm_state = torch.rand(size, policy.model.lstm_state_size)
        inputs = {leaf.name: leaf.within(batch) for leaf in policy.spaces.layout.leaves}
        action, next_state = policy.step(batch, lstm_state, greedy=True)
        returns = policy.value_distribution(batch, lstm_state)
        expected = {
            "action": action,
            "logits": policy.logits(batch, lstm_state),
            "value": returns.mean,
        }
        expected |= returns._asdict()
        if "lstm" in settings:
            inputs["memory:in"], expected["memory:out"] = lstm_state.numpy(), next_state
        results = session.run(list(expected), inputs)
        assert results[0].dtype == action.dtype
        for (name, wanted), result in zip(expected.items(), results, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4, rtol=1e-4, err_msg=name)
