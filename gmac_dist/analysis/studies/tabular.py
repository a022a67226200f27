"""The paper's tabular comparison: learned against true distribution, error and time."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from gmac_dist.analysis.studies import tabular_methods as methods
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.rl.energy import energy_distance
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.run.folder import study_folder
from gmac_dist.run.pages import as_text, write_page
from gmac_dist.run.plotting import COLOURS, house_style

_METHODS: dict[str, Callable[[int], methods.TabularMethod]] = {
    "ER-naive": methods.NaiveExpectiles,
    "ER-imputation": methods.ImputedExpectiles,
    "Energy": methods.EnergySamples,
    "GM": methods.Mixtures,
}
# From the authors' ICML 2021 talk, which gives no unit.
_PUBLISHED_TIMES = {"ER-naive": 0.0021, "ER-imputation": 0.0340, "Energy": 0.0011, "GM": 0.0035}
_FIRST_RATE = 0.05  # It falls linearly to zero.


class Outcome(NamedTuple):
    distributions: list[GaussianMixture]  # By state.
    seconds_per_update: float


def learn_chain(episodes: int, seed: int) -> dict[str, Outcome]:
    """Every method sees the same transitions."""
    steps, outcomes = list(methods.transitions(episodes, np.random.default_rng(seed))), {}
    states, rates = len(methods.STAKES), np.linspace(_FIRST_RATE, 0, len(steps), endpoint=False)
    with cpu_threads(1):
        for name, method in _METHODS.items():
            table, began = method(states), perf_counter()
            for step, rate in zip(steps, rates, strict=True):
                table.learn(step, rate)
            seconds = (perf_counter() - began) / len(steps)
            outcomes[name] = Outcome(list(map(table.distribution, range(states))), seconds)
    return outcomes


def truth(state: int) -> GaussianMixture:
    return GaussianMixture.from_samples(torch.tensor(methods.true_returns(state)))


def study_tabular(episodes: int, seed: int, out: Path | None) -> str:
    folder = study_folder(out, "tabular")
    outcomes = learn_chain(episodes, seed)
    table = [
        {
            "method": name,
            "energy distance": f"{energy_distance(learned[0], truth(0)):.3f}",
            "spread": f"{learned[0].variance.sqrt():.2f}",
            "true spread": f"{truth(0).variance.sqrt():.2f}",
            "ms per update": f"{1000 * seconds:.3f}",
            "published time": f"{_PUBLISHED_TIMES[name]:.4f}",
        }
        for name, (learned, seconds) in outcomes.items()
    ]
    with house_style():
        write_page(
            folder,
            "gmac_dist.analysis.studies",
            "tabular.html.jinja",
            {"distributions": _figure(outcomes)},
            title="Four ways to learn a return distribution",
            table=table,
            episodes=episodes,
            chain=methods,
            statistics=methods.STATISTICS,
        )
    return f"At the chain's first state:\n\n{as_text(table)}\n\nReport: {folder / 'report.html'}"


def _figure(outcomes: Mapping[str, Outcome]) -> Figure:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    columns = figure.subplots(2, len(outcomes), sharey="row", height_ratios=[3, 2]).T
    returns, states = np.linspace(-4, 4, 801), range(len(methods.STAKES))
    true = {"color": "grey", "lw": 3, "alpha": 0.5, "label": "true"}
    for (name, (learned, _)), (top, bottom) in zip(outcomes.items(), columns, strict=True):
        top.plot(returns, truth(0).cdf(returns), **true)
        top.plot(returns, learned[0].cdf(returns), color=COLOURS[0], label="learned")
        top.set(title=name, xlabel="return from state 0")
        bottom.plot([truth(state).variance.sqrt() for state in states], **true)
        bottom.plot([each.variance.sqrt() for each in learned], ".-", color=COLOURS[0])
        bottom.set(xlabel="state", xticks=states, ylim=(0, 2.6))
    columns[0, 0].set_ylabel("cumulative probability")
    columns[0, 0].legend()
    columns[0, 1].set_ylabel("standard deviation")
    return figure
