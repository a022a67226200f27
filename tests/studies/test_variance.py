import pytest
import torch

from gmac_dist.analysis.studies.maze import Maze
from gmac_dist.analysis.studies.variance import Estimator, EstimatorStudy


def test_the_exact_gradient_is_the_slope_of_real_returns():
    gradient, means = Maze().exact_gradient(), []
    for sign in (1, -1):
        maze = Maze()
        maze.logits += 0.5 * sign * gradient / gradient.norm()
        means.append(maze.play(200_000, torch.Generator().manual_seed(0)).rewards.sum(0).mean())
    assert float(means[0] - means[1]) == pytest.approx(float(gradient.norm()), rel=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_baselines_lower_the_variance_and_only_a_wrong_critic_gives_a_bias(seed):
    study = EstimatorStudy(100_000, seed)
    estimators = study.estimators()
    results = {name: study.measure(each) for name, each in estimators.items()}
    for name in ("no baseline", "mean return", "optimal constant", "learned V"):
        assert results[name].bias < 2 * results[name].sampling_error < 0.05, name
    assert not results["one-step TD, true V"].biased
    assert results["one-step TD, learned V"].biased
    variances = [quality.variance for quality in results.values()]
    assert variances == sorted(variances, reverse=True)
    for shift in (-0.2, 0.2):
        other = Estimator(estimators["optimal constant"].values + shift)
        assert study.measure(other).variance > results["optimal constant"].variance
