import numpy as np
import pytest
import torch
from scipy.stats import kstest

from gmac_dist.rl.moments import Moments
from gmac_dist.rl.noise import Purpose, derive, env_keys, reset_seeds, uniform


def test_derive_is_splitmix64():
    # The generator's first outputs from state 0; purpose 0 leaves the stream where it starts.
    words = derive(torch.zeros((), dtype=torch.int64), 0, 3, start=1).numpy().view(np.uint64)
    assert words.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_draws_are_uniform_and_unrelated_across_envs_and_purposes():
    keys = env_keys(0, range(4), 0, Purpose.TRAINING)
    draws = torch.cat([uniform(keys, p, 20_000) for p in (Purpose.ACTION, Purpose.COMPONENT)])
    assert draws.min() > 0
    assert draws.max() < 1
    assert kstest(draws.flatten(), "uniform").pvalue > 0.01
    assert (torch.corrcoef(draws) - torch.eye(8)).abs().max() < 0.03


def test_no_two_seeds_envs_generations_or_purposes_share_a_stream():
    keys = [
        env_keys(seed, env_ids, generation, purpose)
        for seed in (0, 1)
        for env_ids in (range(2), range(2, 4))
        for generation in (0, 1)
        for purpose in (Purpose.TRAINING, Purpose.EVALUATION)
    ]
    seeds = reset_seeds(torch.cat(keys))
    assert len(set(seeds)) == 32
    assert ((seeds >= 0) & (seeds < 2**31)).all()


@pytest.mark.parametrize("seed", range(3))
def test_merged_moments_equal_those_of_the_whole(seed):
    generator = np.random.default_rng(seed)
    samples = generator.normal(1e6, 2, (200, 3))
    parts = np.split(samples, np.unique(generator.integers(1, 200, 5)))
    total = sum(map(Moments.of, parts), Moments.empty()) + Moments.empty()
    assert total.count == 200
    np.testing.assert_allclose(total.mean, samples.mean(0))
    np.testing.assert_allclose(total.variance, samples.var(0))
