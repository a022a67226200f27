from itertools import product

import numpy as np
import pytest
import torch

from gmac_dist.actor_critic.sampler import Sampler
from gmac_dist.agent.loss import Samples
from gmac_dist.training import graphs
from tests.support import first_weights, make_job, make_learner, make_worker

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("method", "env", "critic"),
    [
        *product([{}, {"algo": "impala"}], ["Pong", "Pendulum-v1"], ["gmac", "scalar", "iqac-e"]),
        ({"n_step": 3, "torsos": "separate"}, "Pendulum-v1", "iqac"),
        ({}, "CartPole-v1", "q"),
        ({}, "Pendulum-v1", "q-sa"),
    ],
    ids=str,
)
def test_the_captured_steps_never_read_values_on_the_host(method, env, critic):
    """Meta tensors have no values, so whatever would break a capture raises here, without a GPU."""
    job = make_job(
        env, **method, critic=critic, envs=2, rollout=4, optimizer="rmsprop"
    )  # Adam has no meta form.
    rollout = make_worker(job).collect(first_weights(job)).payload
    rule = job.update_rule("cpu")
    samples, _ = rule.replica.prepare([rollout], stale=False)
    for part in (rule.replica.flat, rule.optimizer):
        vars(part).update({k: v.to("meta") for k, v in vars(part).items() if torch.is_tensor(v)})
    model = rule.replica.model.to("meta")
    steps = type(rollout)(*(torch.tensor(field, device="meta") for field in rollout))

    sampler = Sampler(job, model, range(2), torch.arange(2), threads=1)
    noise = torch.empty(2, model.actor.noise_size, device="meta")
    _, actions = sampler._choose_actions(steps.frames[: job.task.stack], steps.ages[:1], noise)
    flags, predictions = (steps.terminated, steps.truncated), [steps.predictions] * 2
    estimates = rule.replica._advantages_and_targets(
        steps.rewards, *flags, *predictions, steps.log_probs, steps.keys, steps.actions
    )
    (metrics,) = rule._descend(*Samples(*(field.to("meta") for field in samples)))
    assert all(result.is_meta for result in (actions, *estimates, metrics))


@pytest.mark.parametrize(
    ("env", "critic"), [("Pong", "gmac"), ("Pendulum-v1", "scalar"), ("CartPole-v1", "iqac")]
)
def test_a_rehearsal_has_the_real_shapes_and_leaves_no_trace_once_restored(env, critic):
    job = make_job(env, critic=critic, envs=2, rollout=4, optimizer="muon", schedule="pipelined")
    batch, results = [(0, make_worker(job).collect(first_weights(job)))], []
    for rehearsed in (False, True):
        rule = job.update_rule("cpu")
        if rehearsed:
            rule.rehearse()
        rule.restore(job.first_snapshot())
        rule.update(batch, 0, 1e-3)
        results.append(rule.export())
    np.testing.assert_equal(*results)
    for blank, real in zip(rule.replica.blank_rollout(), batch[0][1].payload, strict=True):
        assert (blank.shape, blank.dtype) == (real.shape, real.dtype)


@cuda
@pytest.mark.parametrize(
    "method",
    [
        {"precision": "float32", "optimizer": "adam"},
        {"precision": "bfloat16", "optimizer": "muon"},
        {"precision": "bfloat16", "send": "gradients"},
        {"critic": "scalar", "schedule": "pipelined"},
        {"critic": "iqac"},
        {"algo": "trpo"},
        {"algo": "reinforce", "critic": "none"},
        {"critic": "q-sa", "n_step": 3, "torsos": "separate"},
        {"lstm": 32, "network": "impala"},
        {"network": "tests.own_code:Narrow", "critic": "tests.own_code:Absolute"},
        {"critic": "iqac-e", "send": "gradients"},
        {"critic": "iqac-e", "algo": "impala", "optimizer": "rmsprop"},
    ],
    ids=str,
)
def test_replayed_updates_equal_eager_ones(monkeypatch, method):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    job = make_job("Breakout", envs=4, rollout=16, minibatch=24, steps=640, **method)

    def weights_after_training():
        learner, litter = make_learner(job, device="cuda"), []
        while not learner.advance(0, 1e-3).stopped_by:
            # Memory that a graph wrongly let go of would be overwritten by these.
            litter = [
                *litter[-8:],
                *(torch.full((2**n,), torch.nan, device="cuda") for n in range(24)),
            ]
        return learner.snapshot().arrays

    replayed = weights_after_training()
    monkeypatch.setattr(graphs, "CALLS_UNTIL_CAPTURED", 10**9)
    for name, array in weights_after_training().items():
        np.testing.assert_allclose(replayed[name], array, atol=1e-5, err_msg=name)


@cuda
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_the_gpu_makes_the_same_first_update_as_the_cpu(optimizer):
    job = make_job("CartPole-v1", envs=4, rollout=32, steps=1, optimizer=optimizer)
    learners = [make_learner(job, device=device) for device in ("cpu", "cuda")]
    for learner in learners:
        learner.advance(0, 60)
    on_cpu, on_gpu = (learner.snapshot().section("model") for learner in learners)
    for name, array in on_cpu.items():
        np.testing.assert_allclose(on_gpu[name], array, atol=1e-4, err_msg=name)
