"""Each algorithm's gradient, against its paper's loss written out here from the rollout alone."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from gmac_dist.networks.torsos import DenseTorso
from tests.support import first_weights, make_job, make_worker

GAMMA, LAM, CLIP, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.9, 0.7, 0.1, 0.3, 0.2


def policy_and_values(model, observations):
    features = model(observations.flatten(0, 1)).unflatten(0, observations.shape[:2])
    logits = model.actor.logits(features)
    policy = (
        Categorical(logits=logits)
        if observations.shape[-1] == 4
        else Normal(logits[..., 0], logits[..., 1].exp())
    )
    return policy, model.predict(features, None)[..., 0]


def slow_advantages(rewards, values, ended, used, lam, ratios):
    """GAE as the paper's sum. With ratios below 1 it is V-trace's, with both limits at 1."""
    advantages = torch.zeros_like(rewards)
    for t, env in used.nonzero().tolist():
        weight = 1.0
        for k in range(t, len(rewards)):
            error = rewards[k, env] + GAMMA * ~ended[k, env] * values[k + 1, env] - values[k, env]
            advantages[t, env] += weight * ratios[k, env] * error
            weight = weight * GAMMA * lam * ratios[k, env]
            if ended[k, env]:
                break
    return advantages


def policy_gradient(new, start, old, advantages):
    return -new * advantages


def surrogate(new, start, old, advantages):
    return -(new - old).exp() * advantages


def clipped(new, start, old, advantages):
    ratios = (new - old).exp()
    return -torch.min(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)


def decoupled(new, start, old, advantages):
    return (start - old).exp().clamp(max=2) * clipped(new, None, start, advantages)


CASES = {
    "reinforce": ({"algo": "reinforce"}, policy_gradient, 1.0),
    "actor-critic": ({"algo": "actor-critic"}, policy_gradient, 0.0),
    "a2c": ({"algo": "a2c", "lam": LAM}, policy_gradient, LAM),
    "a3c": ({"algo": "a3c", "lam": LAM, "send": "rollouts"}, policy_gradient, LAM),
    "impala": ({"algo": "impala", "lam": LAM}, policy_gradient, LAM),
    "trpo": ({"algo": "trpo", "lam": LAM}, surrogate, LAM),
    "ppo": ({"lam": LAM}, clipped, LAM),
    "decoupled ppo": ({"lam": LAM, "decoupled_clip": True}, decoupled, LAM),
}


@pytest.mark.parametrize(
    ("case", "env"),
    [(case, "CartPole-v1") for case in CASES]
    + [(c, "Pendulum-v1") for c in ("a2c", "trpo", "ppo")],
)
def test_the_gradient_is_the_textbooks(case, env):
    settings, policy_loss, lam = CASES[case]
    weights = {"value_weight": VALUE_WEIGHT, "entropy_weight": ENTROPY_WEIGHT, "clip": CLIP}
    job = make_job(env, critic="scalar", envs=3, rollout=24, gamma=GAMMA, **weights, **settings)
    rollout = make_worker(job).collect(first_weights(job)).payload
    replica = job.update_rule("cpu").replica
    observations, actions, old, rewards, ended, used = map(
        torch.tensor,
        (
            rollout.frames,
            rollout.actions,
            rollout.log_probs,
            rollout.rewards,
            rollout.terminated,
            rollout.used,
        ),
    )
    generator = torch.Generator().manual_seed(0)

    def move_the_policy():
        bias = replica.model.actor.linear.bias
        bias.data += 0.3 * torch.randn(bias.shape, generator=generator)

    def log_probs_of(policy):
        padded = torch.cat([actions, actions[-1:]]).view(policy.batch_shape)
        return policy.log_prob(padded)[:-1]

    move_the_policy()  # The rollout is stale.
    batch, _ = replica.prepare([rollout], stale=True)
    with torch.no_grad():
        policy, values = policy_and_values(replica.model, observations)
        start = log_probs_of(policy)
        ratios = (start - old).exp().clamp(max=1) if case == "impala" else torch.ones_like(old)
        advantages = slow_advantages(rewards, values, ended, used, lam, ratios)
        returns = advantages + values[:-1]

    move_the_policy()  # As after some minibatches.
    model = deepcopy(replica.model)
    policy, values = policy_and_values(model, observations)
    loss = policy_loss(log_probs_of(policy), start, old, advantages)
    loss = loss - ENTROPY_WEIGHT * policy.entropy()[:-1]
    if case != "trpo":  # It fits its critic in a step of its own.
        loss = loss + VALUE_WEIGHT * (values[:-1] - returns).square() / 2
    expected = torch.autograd.grad(
        loss[used].mean(), list(model.parameters()), materialize_grads=True
    )

    metrics = replica.backward(batch)
    torch.testing.assert_close(
        [p.grad for p in replica.model.parameters()], list(expected), atol=1e-4, rtol=1e-3
    )
    assert metrics.get("clip_fraction", 1) > 0


def test_a_torso_runs_the_layers_that_it_lists():
    torso = DenseTorso((3,), 8)
    torso[2] = nn.ReLU()
    torch.testing.assert_close(torso(inputs := torch.randn(256, 3)), torso[1](inputs).relu())
