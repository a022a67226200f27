from copy import deepcopy

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from gmac_dist.algorithms.trpo import conjugate_gradient, natural_step
from gmac_dist.engine.messages import Weights
from tests.awkward import Constants
from tests.support import make_job, make_worker
from tests.toys import Match


@pytest.mark.parametrize("seed", range(3))
def test_the_natural_step_solves_the_quadratic_problem(seed):
    generator = torch.Generator().manual_seed(seed)
    gradient, *rows = torch.randn(7, 6, generator=generator, dtype=torch.float64)
    fisher = torch.stack(rows).T @ torch.stack(rows) + 0.1 * torch.eye(6)
    direction = torch.linalg.solve(fisher, gradient)
    torch.testing.assert_close(
        conjugate_gradient(fisher.mv, gradient), direction, atol=1e-5, rtol=0
    )
    step = natural_step(gradient, fisher.mv, kl=0.01)
    assert step @ fisher @ step / 2 == pytest.approx(0.01)
    assert torch.cosine_similarity(step, direction, 0) == pytest.approx(1)
    assert not natural_step(0 * gradient, fisher.mv, kl=0.01).any()


def torchs_policies(env, logits):
    if env in ("Pendulum-v1", "Hopper-v5"):
        means, spreads = logits.T.chunk(2)
        return list(map(Normal, means, spreads.exp()))
    return [Categorical(logits=part) for part in logits.split([2, 3] if env is Match else 2, 1)]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"target_kl": 0.3, "damping": 1e-4}),  # The line search must step back.
        ("Pendulum-v1", {"critic": "scalar", "target_kl": 0.002}),
        ("CartPole-v1", {"critic": "none"}),
        ("Hopper-v5", {}),
        (Constants, {}),
        (Match, {"optimizer": "muon"}),
    ],
    ids=str,
)
def test_every_whole_update_keeps_within_the_kl_bound(env, settings):
    """Measured by Torch's distributions, after the critic's and the normaliser's steps too."""
    job = make_job(env, algo="trpo", envs=8, rollout=16, **settings)
    rule, worker, measured = job.update_rule("cpu"), make_worker(job), []
    for version in range(12):
        chunk = worker.collect(Weights(version, rule.weights()))
        observations = rule.replica.prepare([chunk.payload], stale=False)[0].observations
        before = deepcopy(rule.model)
        logged = rule.update([(0, chunk)], version, job.settings.lr)["kl"]
        with torch.no_grad():
            old, new = (m.actor.logits(m(observations)) for m in (before, rule.model))
        parts = map(kl_divergence, torchs_policies(env, old), torchs_policies(env, new))
        measured.append(float(sum(parts).mean()))
        assert logged == pytest.approx(measured[-1], rel=1e-2, abs=1e-6)
        critics = (m.torso.critic.parameters() for m in (before, rule.model))
        assert all(map(torch.equal, *critics)) != job.settings.has_critic
    assert 0.3 * job.settings.target_kl < max(measured) <= 1.5 * job.settings.target_kl
