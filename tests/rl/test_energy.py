import numpy as np
import pytest
import torch
from scipy.stats import norm

from gmac_dist.rl.energy import energy_distance, energy_loss
from gmac_dist.rl.mixture import GaussianMixture


def mixture(*components):
    return GaussianMixture(*torch.tensor(components, dtype=torch.float64).T)


def random_mixture(seed, size):
    logits, means, spreads = torch.randn(
        3, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )
    return GaussianMixture(logits.softmax(0), 3 * means, spreads.exp())


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ([(1, 0, 1)], [(1, 1, 1)], 0.541806579),
        ([(1, 0, 1)], [(1, 0, 0)], 0.467389955),
        ([(1, 0, 1)], [(1, 0, 4)], 0.183110731),
        ([(0.5, -2, 0.25), (0.5, 2, 0.25)], [(1, 0, 4)], 0.188144798),
        ([(0.3, -1, 0.25), (0.7, 2, 2.25)], [(0.6, 0, 1), (0.4, 3, 0.04)], 0.066604183),
        (
            [(0.2, -3, 0.0025), (0.5, 0, 1), (0.3, 4, 4)],
            [(0.25, -1, 0), (0.25, 1, 0), (0.5, 2, 0.25)],
            0.587055787,
        ),
    ],
)
def test_known_values(p, q, expected):
    assert energy_distance(mixture(*p), mixture(*q)).item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_is_twice_the_integral_of_the_squared_cdf_gap(seed):
    p, q = random_mixture(seed, 3), random_mixture(100 + seed, 7)
    x = np.linspace(-60, 60, 60_001)
    cdfs = [norm.cdf(x[:, None], m.means, m.variances.sqrt()) @ m.weights.numpy() for m in (p, q)]
    integral = 2 * np.trapezoid((cdfs[0] - cdfs[1]) ** 2, x)
    assert energy_distance(p, q).item() == pytest.approx(integral, abs=1e-8)
    assert energy_distance(p, p).item() == pytest.approx(0, abs=1e-12)


def test_gradient_matches_finite_differences():
    target = mixture((0.5, -1, 0), (0.25, 2, 0.5), (0.25, 40, 0))
    inputs = [part.requires_grad_() for part in random_mixture(0, 4)]
    assert torch.autograd.gradcheck(lambda *p: energy_loss(GaussianMixture(*p), target), inputs)


def test_the_distance_has_the_right_gradient_on_both_sides():
    inputs = [part.requires_grad_() for part in (*random_mixture(0, 4), *random_mixture(1, 3))]
    assert torch.autograd.gradcheck(
        lambda *p: energy_distance(GaussianMixture(*p[:3]), GaussianMixture(*p[3:])), inputs
    )


def test_particles_follow_the_weights():
    noise = (torch.arange(1000, dtype=torch.float64) + 0.5) / 1000
    source = mixture((0.2, -3, 1), (0.5, 0, 2), (0.3, 4, 3))
    drawn = GaussianMixture.from_particles(source.particles(noise))
    assert energy_distance(source, drawn).item() == pytest.approx(0, abs=1e-12)
    assert drawn.mean.item() == pytest.approx(0.6)
    assert drawn.variance.item() == pytest.approx(0.2 * 10 + 0.5 * 2 + 0.3 * 19 - 0.36)
