import numpy as np
import pytest
import torch
from scipy import integrate, stats

from gmac_dist.networks.critics.iqac import quantile_huber_loss
from gmac_dist.rl.calibration import calibration, horizon
from gmac_dist.rl.energy import energy_loss, sample_energy_loss
from gmac_dist.rl.mixture import GaussianMixture

PARTS = [0.2, 0.5, 0.3], [-3.0, 0.0, 4.0], [0.0025, 1.0, 4.0]
MIXTURE = GaussianMixture(*torch.tensor(PARTS, dtype=torch.float64))


def slow_cdf(x):
    return sum(w * stats.norm.cdf(x, m, v**0.5) for w, m, v in zip(*PARTS, strict=True))


def repeated(mixture, count):
    return GaussianMixture(*(part.expand(count, -1) for part in mixture))


def test_cdf_quantiles_and_samples_agree_with_scipy():
    points, fractions = np.linspace(-5, 9, 29), np.array([0.001, 0.1, 0.21, 0.5, 0.999])
    np.testing.assert_allclose(MIXTURE.cdf(points), slow_cdf(points), atol=1e-12)
    np.testing.assert_allclose(slow_cdf(MIXTURE.quantile(fractions)), fractions, atol=1e-9)
    samples = MIXTURE.sample(20_000, torch.Generator().manual_seed(0))
    assert stats.kstest(samples, slow_cdf).statistic < 0.012


def test_point_masses_have_steps_for_a_cdf_and_their_own_values_for_quantiles():
    masses = GaussianMixture.from_samples(torch.tensor([[3.0, -1, 0, 2], [5, 5, 5, 5]]))
    assert masses.cdf([-1.5, -1, 2.5]).tolist() == [[0, 0.25, 0.75], [0, 0, 0]]
    np.testing.assert_allclose(masses.quantile([0.1, 0.6, 0.9]), [[-1, 2, 3], [5, 5, 5]], atol=1e-6)
    assert masses.quantile(0.5).shape == masses.cdf(0).shape == (2,)
    with pytest.raises(ValueError, match="between 0 and 1"):
        masses.quantile(50)


def test_crps_is_the_integral_of_the_squared_gap_between_cdfs():
    below, _ = integrate.quad(lambda x: slow_cdf(x) ** 2, -30, 1.5, points=[-3])
    above, _ = integrate.quad(lambda x: (1 - slow_cdf(x)) ** 2, 1.5, 30)
    measured = calibration(repeated(MIXTURE, 1), torch.tensor([1.5], dtype=torch.float64))
    assert measured.crps == pytest.approx(below + above, rel=1e-6)


def test_a_true_forecast_is_calibrated_and_a_narrow_one_is_not():
    returns = MIXTURE.sample(10_000, torch.Generator().manual_seed(0))
    true = calibration(repeated(MIXTURE, 10_000), returns)
    narrow = calibration(repeated(MIXTURE.scaled(torch.tensor(0.3)), 10_000), returns)
    assert true[:2] == pytest.approx((0.5, 0.9), abs=0.015)
    assert narrow.coverage_90 < 0.6
    assert narrow.crps > true.crps


@pytest.mark.parametrize(("gamma", "steps"), [(0, 1), (0.5, 7), (0.99, 459), (1, 2000)])
def test_horizon(gamma, steps):
    assert horizon(gamma) == steps


def test_quantile_huber_loss_against_a_double_loop():
    generator = torch.Generator().manual_seed(0)
    quantiles, samples = (3 * torch.randn(n, generator=generator) for n in (5, 7))
    fractions, expected = torch.rand(5, generator=generator), 0
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        for error in samples - quantile:
            huber = error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5
            expected += abs(fraction - float(error < 0)) * huber / len(samples)
    torch.testing.assert_close(quantile_huber_loss(quantiles, fractions, samples), expected)


def test_the_sample_energy_loss_is_unbiased_even_with_two_samples():
    generator = torch.Generator().manual_seed(0)
    other = MIXTURE.scaled(torch.tensor(-0.5))
    draws = (repeated(each, 100_000).sample(2, generator) for each in (MIXTURE, other))
    assert sample_energy_loss(*draws).mean() == pytest.approx(
        energy_loss(MIXTURE, other).item(), rel=0.01
    )
