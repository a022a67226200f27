"""Action masks, and actions that are nested."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch.distributions import Categorical, Normal, kl_divergence

import gmac_dist
from gmac_dist.envs.actions import ActionLayout
from gmac_dist.networks.actions import build_action_head
from tests.lab_envs import Masked, Nested, batched
from tests.support import first_weights, make_job, make_worker

SMALL = {"envs": 8, "rollout": 16, "minibatch": 64, "quiet": True}


@pytest.mark.parametrize(
    ("form", "method"),
    [
        ("info", {"workers": 2}),
        ("method", {"workers": 2, "send": "gradients"}),
        ("observation", {"workers": 0, "lstm": 8, "schedule": "pipelined"}),
        ("info", {"workers": 0, "algo": "trpo", "critic": "q"}),
    ],
    ids=str,
)
def test_it_learns_and_never_takes_an_illegal_action(out, form, method):
    env = partial(Masked, form)
    run = gmac_dist.train(env, target_score=3.8, steps=20_000, out=out, **SMALL | method)
    assert run.summary["stopped_by"] == "target_score"
    assert run.metrics["entropy"].max() <= np.log(2) + 1e-4
    assert gmac_dist.evaluate(out, env=env)["mean"] > 3


@pytest.mark.parametrize("form", ["info", "method", "observation"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environment_gives_the_masks_of_its_plain_ones(form, mode):
    def rollout(env):
        job = make_job(env, envs=3, rollout=10)
        return make_worker(job).collect(first_weights(job)).payload

    plain = rollout(partial(Masked, form))
    vector = rollout(partial(batched, env=Masked, mode=mode, form=form))
    np.testing.assert_array_equal(plain.masks, plain.frames[..., :5])
    np.testing.assert_array_equal(plain.final_masks, plain.final_frames[..., :5])
    np.testing.assert_array_equal(vector.masks, plain.masks)
    np.testing.assert_array_equal(vector.actions, plain.actions)


def test_action_values_bootstrap_from_the_allowed_actions_alone():
    """The two allowed actions are worth their mean, 1 to 5, and a step pays nothing more."""
    job = make_job(Masked, algo="actor-critic", critic="q", envs=4, rollout=4, gamma=1, workers=0)
    rule, chunk = job.update_rule("cpu"), make_worker(job).collect(first_weights(job))
    with torch.no_grad():
        for part in (rule.model.actor, rule.model.critic):
            part.linear.weight.zero_()
        rule.model.critic.linear.bias.copy_(torch.arange(6.0))
    batch, _ = rule.replica.prepare([chunk.payload], stale=True)
    following = np.concatenate([chunk.payload.masks[1:4], chunk.payload.final_masks])
    expected = chunk.payload.rewards + following @ np.arange(1, 6) / 2
    np.testing.assert_allclose(batch.targets[:, 0], expected.ravel(), rtol=1e-5)


@pytest.mark.parametrize("form", ["info", "observation"])
def test_a_loaded_or_exported_policy_obeys_the_mask(out, form):
    gmac_dist.train(partial(Masked, form), steps=1, workers=0, out=out, **SMALL)
    policy, env = gmac_dist.load(out), Masked(form)
    session = onnxruntime.InferenceSession(gmac_dist.export(out))
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        given = {"action_mask": info["action_mask"]} if info else {}
        assert env.mask[policy.act(observation, **given) - 3]
        inputs = {"observation": observation, "action_mask": env.mask != 0} if info else observation
        ((action,),) = session.run(["action"], {name: x[None] for name, x in inputs.items()})
        assert env.mask[action - 3]
        assert action == policy.act(observation, greedy=True, **given)


def test_a_policy_that_learnt_with_masks_refuses_to_act_without(out):
    gmac_dist.train(Masked, steps=1, workers=0, out=out, **SMALL)
    policy, seen = gmac_dist.load(out), np.zeros((2, 5), np.float32)
    assert policy.act(seen, action_mask=np.eye(5)[[4, 1]]).tolist() == [7, 4]
    for mask, message in (
        (None, "Pass action_mask=info"),
        ([1, 0], "must hold 5 flags"),
        ([0] * 5, "allows no action"),
        ([0, -np.inf, 0, 0, 0], "1 or True for what is allowed"),
    ):
        with pytest.raises(gmac_dist.RefusedError, match=message):
            policy.act(seen[0], action_mask=mask)


def test_a_mask_that_reset_does_not_give_is_refused_unless_masks_are_off(out):
    def env():
        def reset(**keywords):
            return first(**keywords)[0], {}

        inner = gymnasium.make("Taxi-v3")
        first, inner.reset = inner.reset, reset
        return inner

    with pytest.raises(gmac_dist.RefusedError, match="first reset did not give one"):
        gmac_dist.train(env, workers=0, out=out)
    assert make_job(env, action_masks=False).spaces.masks is None


@pytest.mark.parametrize("send", ["rollouts", "gradients"])
def test_every_part_of_a_nested_action_is_learnt(out, send):
    run = gmac_dist.train(
        Nested, workers=2, send=send, target_score=2.7, steps=30_000, out=out, **SMALL
    )
    assert run.summary["stopped_by"] == "target_score"


def test_nested_actions_are_loaded_and_exported(out):
    gmac_dist.train(Nested, steps=1, workers=0, critic="q-sa", out=out, **SMALL)
    policy, (observation, info) = gmac_dist.load(out), Nested().reset(seed=0)
    action = policy.act(observation, greedy=True, action_mask=info["action_mask"])
    assert Nested.action_space.contains(action)
    inputs = {"observation": [observation], "action_mask": [np.arange(8) != 3]}
    aim, switches, kind = onnxruntime.InferenceSession(gmac_dist.export(out)).run(
        ["action/move/0", "action/move/1", "action/kind"], inputs
    )
    np.testing.assert_allclose(aim[0], action["move"][0], atol=1e-5)
    assert (switches[0].tolist(), kind[0]) == (action["move"][1].tolist(), action["kind"])


@pytest.mark.parametrize("std", [None, 0.5])
def test_a_mixed_head_agrees_with_torchs_distributions(std):
    torch.manual_seed(0)
    layout = ActionLayout(Tuple([Box(-1, 1, (2,)), Discrete(3), Dict(on=MultiBinary(1))]))
    head, features = build_action_head(4, layout, std), 10 * torch.randn(2, 50, 4)
    masks = torch.tensor([True, False, True, True, True]).expand(50, -1)
    actions = head.sample(features[0], head.noise(torch.rand(50, head.noise_size)), masks)
    assert set(actions[:, 0].tolist()) == {0, 2}

    def parts(features):
        free = head.logits(features)
        normal = Normal(free[:, 5:7], free[:, 7:].exp())
        return Categorical(logits=free[:, [0, 2]]), Categorical(logits=free[:, 3:5]), normal

    def total(values):
        return sum(value.view(50, -1).sum(1) for value in values)

    old, new = parts(features[0]), parts(features[1])
    taken = actions[:, 0] / 2, actions[:, 1], actions[:, 2:]
    log_probs, entropy = head.evaluate_actions(features[0], actions, masks)
    torch.testing.assert_close(
        log_probs, total(p.log_prob(a) for p, a in zip(old, taken, strict=True))
    )
    torch.testing.assert_close(entropy, total(part.entropy() for part in old))
    kl = head.kl(*(head.logits(each, masks) for each in features))
    torch.testing.assert_close(kl, total(map(kl_divergence, old, new)), rtol=1e-4, atol=1e-4)


def test_masks_come_flat_or_as_gymnasium_nests_them():
    layout = ActionLayout(MultiDiscrete([2, 3]))
    for mask in ([1, 0, 0, 1, 1], (np.int8([1, 0]), np.int8([0, 1, 1]))):
        assert layout.encode_mask(mask).tolist() == [1, 0, 0, 1, 1]
    assert layout.checked_masks(np.int8([[0, 1, 0, 0, 0]])).tolist() == [[0, 1, 1, 0, 0]]
