import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import gmac_dist
from tests.support import first_weights, make_job, make_learner, make_worker
from tests.toys import Toy


class Levers(Toy):
    """Two steps, each of which pays its action."""

    def __init__(self):
        super().__init__(length=2)

    def pay(self, action):
        return float(np.sum(action))


class Dial(Levers):
    action_space = Box(-1, 1, (1,))


@pytest.mark.parametrize("target", ["td", "monte-carlo"])
@pytest.mark.parametrize(("critic", "env"), [("q", Levers), ("q-sa", Levers), ("q-sa", Dial)])
def test_action_values_approach_the_truth(critic, env, target):
    """The critic's weight is so large that the policy stays as it began."""
    settings = {"gamma": 1, "normalize_rewards": False, "value_weight": 1e6, "optimizer_eps": 1e-3}
    settings |= {"envs": 64, "rollout": 2, "steps": 40_000, "lr": 1e-2, "torsos": "separate"}
    learner = make_learner(
        make_job(env, algo="a2c", critic=critic, critic_target=target, **settings)
    )
    learner.advance(0, 99)
    model, discrete = learner._rule.model, env is Levers
    features = model(torch.tensor([[0.0], [0], [1], [1]]))
    actions = torch.tensor([0, 1, 0, 1]) if discrete else torch.tensor([[-0.5], [0.5]] * 2)
    mean_pay = 0.5 * discrete
    truth = actions.flatten() + torch.tensor([mean_pay, mean_pay, 0, 0])
    torch.testing.assert_close(model.action_values(features, actions), truth, atol=0.15, rtol=0)
    values = model.forecast(features).mean[::2].tolist()
    assert values == pytest.approx([2 * mean_pay, mean_pay], abs=0.15)


def test_with_separate_torsos_the_critics_loss_never_reaches_the_actor():
    gradients = []
    for value_weight in (0, 1):
        job = make_job("CartPole-v1", torsos="separate", envs=2, value_weight=value_weight)
        replica = job.update_rule("cpu").replica
        chunk = make_worker(job).collect(first_weights(job))
        replica.backward(replica.prepare([chunk.payload], stale=False)[0])
        torsos = replica.model.torso
        gradients.append((torsos.actor[1].weight.grad, torsos.critic[1].weight.grad))
    (actor, idle_critic), (same_actor, critic) = gradients
    assert actor.any() and critic.any() and not idle_critic.any()
    torch.testing.assert_close(actor, same_actor)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"critic": "q", "env": "Pendulum-v1"}, "q-sa"),
        ({"critic": "none", "critic_target": "td"}, "bootstraps"),
        ({"algo": "reinforce", "critic_target": "lambda"}, "whole episodes"),
        ({"algo": "reinforce", "batch": 99}, "one episode per environment"),
        ({"algo": "reinforce", "lstm": 8}, "LSTM"),
        ({"algo": "trpo", "torsos": "shared"}, "trust"),
        ({"algo": "trpo", "send": "gradients"}, "--send rollouts"),
        ({"algo": "impala", "n_step": 3}, "V-trace"),
        ({"n_step": 9, "rollout": 8}, "--rollout"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused(out, settings, reason):
    with pytest.raises(gmac_dist.RefusedError, match=reason):
        gmac_dist.train(**{"env": "CartPole-v1", "out": out} | settings)
    assert not out.exists()
