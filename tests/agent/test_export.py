from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete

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
    ],
    ids=["atari", "nested", "continuous", "table"],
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
        memory = torch.rand(size, policy.model.memory_size)
        inputs = {leaf.name: leaf.within(batch) for leaf in policy.spaces.layout.leaves}
        action, next_memory = policy.step(batch, memory, greedy=True)
        returns = policy.value_distribution(batch, memory)
        expected = {"action": action, "logits": policy.logits(batch, memory), "value": returns.mean}
        expected |= returns._asdict()
        if "lstm" in settings:
            inputs["memory:in"], expected["memory:out"] = memory.numpy(), next_memory
        results = session.run(list(expected), inputs)
        assert results[0].dtype == action.dtype
        for (name, wanted), result in zip(expected.items(), results, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4, rtol=1e-4, err_msg=name)
