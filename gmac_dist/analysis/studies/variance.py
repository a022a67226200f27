"""The bias and variance of policy-gradient estimators, against an exact gradient."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from gmac_dist.analysis.studies import maze
from gmac_dist.analysis.studies.maze import Episodes, Maze
from gmac_dist.rl.returns import Transitions, gae
from gmac_dist.run.folder import study_folder
from gmac_dist.run.pages import as_text, write_page
from gmac_dist.run.plotting import COLOURS, house_style

CRITIC_EPISODES = 20  # Few, so that the critic is as wrong as one is during training.
GAE_LAMBDA = 0.8
_BASELINE_EPISODES = 20_000
_LAMBDAS = np.linspace(0, 1, 11)


class Estimator(NamedTuple):
    values: Tensor  # [LEVELS, ROOMS], the baseline or critic
    lam: float = 1.0  # At 1, an advantage is the return less the baseline.


class Quality(NamedTuple):
    """In units of the exact gradient's length, or its square."""

    bias: float  # The length of the mean estimate's error.
    sampling_error: float  # The bias that an unbiased estimator would show, by chance.
    variance: float  # Of one episode's estimate, summed over the parameters.

    @property
    def biased(self) -> bool:
        return self.bias > 3 * self.sampling_error


class EstimatorStudy:
    """All estimators see the same episodes. Baselines and the critic are fitted on others."""

    def __init__(self, episodes: int, seed: int) -> None:
        self._maze, self._generator = Maze(), torch.Generator().manual_seed(seed)
        self.critic = self._learned_values(self._play(CRITIC_EPISODES))
        self._mean, self._optimal = self._constants(self._play(_BASELINE_EPISODES))
        self._episodes, self._exact = self._play(episodes), self._maze.exact_gradient()
        self._scores = self._maze.scores(self._episodes)

    def estimators(self) -> dict[str, Estimator]:
        ones = torch.ones_like(self.critic)
        return {
            "no baseline": Estimator(0 * ones),
            "mean return": Estimator(self._mean * ones),
            "optimal constant": Estimator(self._optimal * ones),
            "learned V": Estimator(self.critic),
            f"GAE({GAE_LAMBDA}), learned V": Estimator(self.critic, GAE_LAMBDA),
            "one-step TD, learned V": Estimator(self.critic, 0),
            "one-step TD, true V": Estimator(self._maze.values(self._maze.logits), 0),
        }

    def measure(self, estimator: Estimator) -> Quality:
        estimates = self._scores * _advantages(self._episodes, estimator)[..., None, None]
        length, count = float(self._exact.norm()), estimates.shape[1]
        variance = float(estimates.var(1).sum()) / length**2
        bias = float((estimates.mean(1) - self._exact).norm()) / length
        return Quality(bias, (variance / count) ** 0.5, variance)

    def _play(self, count: int) -> Episodes:
        return self._maze.play(count, self._generator)

    @staticmethod
    def _learned_values(episodes: Episodes) -> Tensor:
        """The mean return from each room, or zero for one that was never seen."""
        visits = torch.eye(maze.ROOMS)[episodes.rooms]
        return (visits * _returns(episodes).unsqueeze(-1)).sum(1) / visits.sum(1).clamp(min=1)

    def _constants(self, episodes: Episodes) -> tuple[Tensor, Tensor]:
        """The mean return, and the constant of least variance: that mean by squared score."""
        returns, weights = _returns(episodes), self._maze.scores(episodes).square().sum((2, 3))
        return returns.mean(), (weights * returns).sum() / weights.sum()


def _returns(episodes: Episodes) -> Tensor:
    return _advantages(episodes, Estimator(episodes.rewards.new_zeros(maze.LEVELS, maze.ROOMS)))


def _advantages(episodes: Episodes, estimator: Estimator) -> Tensor:
    """Computes advantages with the same code that training uses."""
    ended = torch.zeros_like(episodes.rooms).bool()
    values = estimator.values.gather(1, episodes.rooms)
    ended[-1] = True
    steps = Transitions.from_flags(episodes.rewards, ended, ended, gamma=1, lam=estimator.lam)
    return gae(steps, values, values.roll(-1, 0))


def study_variance(episodes: int, seed: int, out: Path | None) -> str:
    folder, study = study_folder(out, "variance"), EstimatorStudy(episodes, seed)
    results = {name: study.measure(each) for name, each in study.estimators().items()}
    by_lambda = [study.measure(Estimator(study.critic, lam)) for lam in _LAMBDAS]
    table = [
        {
            "estimator": name,
            "variance": f"{quality.variance:.1f}",
            "bias": f"{quality.bias:.3f}",
            "sampling error": f"{quality.sampling_error:.3f}",
            "verdict": "biased" if quality.biased else "matches",
        }
        for name, quality in results.items()
    ]
    with house_style():
        write_page(
            folder,
            "gmac_dist.analysis.studies",
            "variance.html.jinja",
            {"estimators": _figure(results, by_lambda)},
            title="Bias and variance of policy gradients",
            table=table,
            episodes=episodes,
            critic_episodes=CRITIC_EPISODES,
            maze=maze,
        )
    heading = "In units of the exact gradient's length. The variance is that of one episode."
    return f"{heading}\n\n{as_text(table)}\n\nReport: {folder / 'report.html'}"


def _figure(results: Mapping[str, Quality], by_lambda: list[Quality]) -> Figure:
    figure = Figure(figsize=(10, 3), layout="constrained")
    spread, bias, trade = figure.subplots(1, 3)
    names, qualities = list(results), list(results.values())
    colours = [COLOURS[quality.biased] for quality in qualities]
    spread.barh(names, [quality.variance for quality in qualities], color=colours)
    bias.barh(names, [quality.bias for quality in qualities], color=colours)
    errors = [quality.sampling_error for quality in qualities]
    bias.plot(errors, names, "k|", label="sampling error")
    spread.set_title("variance of one episode")
    bias.set_title("bias")
    bias.tick_params(labelleft=False)
    bias.legend()
    for axes in (spread, bias):
        axes.invert_yaxis()
    for batch, colour in zip((10, 100, 1000), COLOURS[2:], strict=False):
        squares = [quality.bias**2 + quality.variance / batch for quality in by_lambda]
        trade.semilogy(_LAMBDAS, squares, ".-", color=colour)
        trade.annotate(f"{batch} episodes", (0.05, squares[0] * 1.25), color=colour)
    trade.set(title="GAE's squared error", xlabel="lambda")
    trade.yaxis.set_major_formatter("{x:g}")
    return figure
