import pytest
import torch

from gmac_dist.algorithms.update import Replica
from gmac_dist.config import Settings
from gmac_dist.networks.critics.base import Experience
from gmac_dist.networks.critics.gmac import MixtureCritic
from gmac_dist.rl.returns import gae
from tests.rl.test_returns import ENVS, GAMMA, LENGTH, Case
from tests.support import first_weights, make_job, make_worker


def off_policy(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(LENGTH, ENVS, generator=generator).double().exp().clamp(max=1)


def papers_sum(case, ratios, start, b):
    """v_s = V_s + sum_t gamma^(t-s) c_s ... c_(t-1) rho_t delta_t, within the episode."""
    target, weight = case.values[start, b].clone(), 1.0
    for t in range(start, LENGTH):
        bootstrap = 0 if case.terminated[t, b] else GAMMA * case.after.mean[t, b]
        target += weight * ratios[t, b] * (case.rewards[t, b] + bootstrap - case.values[t, b])
        if case.terminated[t, b] or case.truncated[t, b]:
            break
        weight *= GAMMA * case.lam * ratios[t, b]
    return target


@pytest.mark.parametrize("lam", [0.7, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_targets_match_the_papers_sum(seed, lam):
    case, ratios = Case(seed, lam), off_policy(seed)
    advantages = gae(case.transitions()._replace(ratios=ratios), case.values, case.after.mean)
    for t in range(LENGTH):
        for b in range(ENVS):
            torch.testing.assert_close(
                case.values[t, b] + advantages[t, b], papers_sum(case, ratios, t, b)
            )


def test_advantages_are_the_weighted_one_step_errors_to_the_next_target():
    case, ratios = Case(0, lam=1.0), off_policy(0)
    transitions = case.transitions()._replace(ratios=ratios)
    advantages = gae(transitions, case.values, case.after.mean)
    ahead = torch.where(
        transitions.traces > 0, (case.values + advantages).roll(-1, 0), case.after.mean
    )
    expected = ratios * (case.rewards + transitions.discounts * ahead - case.values)
    torch.testing.assert_close(advantages, expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_particles_mean_is_the_vtrace_target(seed):
    critic = MixtureCritic(1, Settings(env="any", particles=4096))
    predictions = torch.randn(
        LENGTH + 1, ENVS, 15, generator=torch.Generator().manual_seed(seed)
    ).double()
    now, after = predictions[:-1], predictions[1:]
    transitions = Case(seed, lam=0.9).transitions()._replace(ratios=off_policy(seed))
    values = critic.distribution(now).mean
    targets = values + gae(transitions, values, critic.distribution(after).mean)
    keys = torch.arange(LENGTH * ENVS).view(LENGTH, ENVS)
    particles = critic.targets(Experience(transitions, now, after, targets, keys))
    torch.testing.assert_close(particles[:, :, 0].mean(-1), targets, atol=0.1, rtol=0)


@pytest.mark.parametrize(("algo", "share"), [("impala", 0.25), ("a2c", 1.0)])
def test_only_impala_discounts_actions_that_the_policy_now_takes_less(algo, share):
    job = make_job("CartPole-v1", algo=algo, envs=2, rollout=8, lam=0)
    rollout, replica = make_worker(job).collect(first_weights(job)).payload, Replica(job, "cpu")
    likelier_then = rollout._replace(log_probs=rollout.log_probs + 1.3862944)
    plain, corrected = (
        replica.prepare([r], stale=True)[0].advantages for r in (rollout, likelier_then)
    )
    torch.testing.assert_close(corrected, share * plain)
