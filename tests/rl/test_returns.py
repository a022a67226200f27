"""GAE and SR(lambda) against the explicit mixture of n-step targets."""

import pytest
import torch

from gmac_dist.rl.energy import energy_distance
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.rl.noise import Purpose, uniform
from gmac_dist.rl.returns import Transitions, gae, look_ahead
from gmac_dist.rl.sr_lambda import sr_lambda

LENGTH, ENVS, GAMMA = 7, 3, 0.9


class Case:
    """A random rollout. `after[t, b]` is the critic's mixture for the state that step t led to."""

    def __init__(self, seed, lam):
        generator = torch.Generator().manual_seed(seed)
        logits, means, spreads = torch.randn(3, LENGTH, ENVS, 2, generator=generator).double()
        self.after = GaussianMixture(logits.softmax(-1), 2 * means, spreads.exp())
        self.rewards, self.values = torch.randn(2, LENGTH, ENVS, generator=generator).double()
        self.terminated, self.truncated = torch.rand(2, LENGTH, ENVS, generator=generator) < 0.15
        goes_on = ~(self.terminated | self.truncated)[:-1]
        self.values[1:] = torch.where(goes_on, self.after.mean[:-1], self.values[1:])
        self.lam = lam

    def transitions(self):
        return Transitions.from_flags(
            self.rewards, self.terminated, self.truncated, GAMMA, self.lam
        )

    def particles(self, count):
        keys = torch.arange(LENGTH * ENVS).view(LENGTH, ENVS)
        draws = self.after.particles(uniform(keys, Purpose.COMPONENT, count).double())
        return sr_lambda(self.transitions(), draws, uniform(keys, Purpose.REPLACEMENT, count))

    def explicit_target(self, start, b):
        components = []
        for t in range(start, LENGTH):
            n = t - start + 1
            last = t == LENGTH - 1 or self.terminated[t, b] or self.truncated[t, b]
            weight = self.lam ** (n - 1) * (1 if last else 1 - self.lam)
            earned = sum(GAMMA**i * self.rewards[start + i, b] for i in range(n))
            scale = 0 if self.terminated[t, b] else GAMMA**n
            for w, m, v in zip(*(part[t, b] for part in self.after), strict=True):
                components.append((weight * w, earned + scale * m, scale**2 * v))
            if last:
                return GaussianMixture(*torch.tensor(components, dtype=torch.float64).T)
        raise AssertionError


def merged(particles):
    """Equal particles as one component, which keeps the exact distance cheap."""
    distinct, counts = particles.unique(dim=1, return_counts=True)
    return GaussianMixture(counts / counts.sum().double(), *distinct)


@pytest.mark.parametrize("lam", [0.0, 0.5, 0.95, 1.0])
@pytest.mark.parametrize("seed", range(2))
def test_both_estimators_match_the_mixture_of_n_step_targets(seed, lam):
    case = Case(seed, lam)
    returns = case.values + gae(case.transitions(), case.values, case.after.mean)
    particles = case.particles(8000)
    for t in range(LENGTH):
        for b in range(ENVS):
            exact, sampled = case.explicit_target(t, b), merged(particles[t, b])
            torch.testing.assert_close(returns[t, b], exact.mean)
            assert energy_distance(sampled, exact) < 2e-3
            assert abs(sampled.mean - returns[t, b]) < 0.1


@pytest.mark.parametrize("steps", [1, 2, 4, 99])
@pytest.mark.parametrize("seed", range(3))
def test_looking_ahead_gives_the_n_step_return(seed, steps):
    case = Case(seed, lam=1.0)
    transitions, last = look_ahead(case.transitions(), steps)
    returns = case.values + gae(transitions, case.values, case.after.mean.gather(0, last))
    for start in range(LENGTH):
        for b in range(ENVS):
            expected = 0
            for t in range(start, min(start + steps, LENGTH)):
                expected += GAMMA ** (t - start) * case.rewards[t, b]
                if case.terminated[t, b] or case.truncated[t, b]:
                    break
            expected += GAMMA ** (t - start + 1) * case.after.mean[t, b] * ~case.terminated[t, b]
            torch.testing.assert_close(returns[start, b], expected)


def test_worked_example():
    never = torch.zeros(3, 1, dtype=torch.bool)
    transitions = Transitions.from_flags(torch.tensor([[1.0], [0], [2]]), never, never, 0.9, 0.5)
    draws = torch.tensor([[0.5, 1], [-1, 4], [3, 0.25]]).view(3, 1, 2, 1).expand(3, 1, 2, 4)
    noise = torch.tensor([[0.9, 0.9, 0.1, 0.1], [0.9, 0.1, 0.9, 0.1], [0.5] * 4]).view(3, 1, 4)
    target = sr_lambda(transitions, draws, noise)[0, 0]
    expected = torch.tensor([[1.45, 1.45, 0.19, 4.807], [0.81, 0.81, 2.6244, 0.13286]])
    torch.testing.assert_close(target, expected)
    assert target[0].mean() == pytest.approx(1.97425)


@pytest.mark.parametrize(
    ("terminated", "truncated", "mean", "variance"),
    [(False, True, 19, 3.24), (True, False, 1, 0), (True, True, 1, 0)],
)
def test_a_time_limit_is_not_an_ending(terminated, truncated, mean, variance):
    flags = torch.tensor([[[terminated], [False]], [[truncated], [False]]])
    transitions = Transitions.from_flags(torch.tensor([[1.0], [500]]), *flags, 0.9, 1.0)
    advantages = gae(transitions, torch.zeros(2, 1), torch.full((2, 1), 20.0))
    draws = torch.tensor([[20.0], [4.0]]).expand(2, 1, 2, 1)
    particle = sr_lambda(transitions, draws, torch.full((2, 1, 1), 0.5))[0].flatten()
    assert advantages[0].item() == pytest.approx(mean)
    assert particle.tolist() == pytest.approx([mean, variance])


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_nothing_after_an_episodes_end_changes_its_targets(flag):
    case = Case(3, lam=0.8)
    getattr(case, flag)[3] = True
    before = case.particles(16)
    case.rewards[4:] += 100
    case.after.means[4:] -= 7
    after = case.particles(16)
    assert torch.equal(before[:4], after[:4])
    assert not torch.equal(before[4:], after[4:])
