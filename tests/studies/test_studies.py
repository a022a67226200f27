import numpy as np
import pytest
from scipy import stats

from gmac_dist.analysis.studies import cost, tabular_methods
from gmac_dist.analysis.studies.tabular import learn_chain, truth
from gmac_dist.analysis.studies.tabular_methods import impute
from gmac_dist.cli import main
from gmac_dist.rl.energy import energy_distance


@pytest.mark.parametrize("critic", cost.PUBLISHED)
def test_flops_match_the_published_inference_and_our_account_of_the_update(critic):
    workload = cost.Workload(critic, "cpu")
    inference, update = cost.flops(workload.inference), cost.flops(workload.update)
    assert inference / 2**30 == pytest.approx(cost.PUBLISHED[critic].inference, rel=0.01)
    # Layers whose inputs are not learned: the first convolution, and the embedding of cosines.
    spared = 20 * 20 * 32 * 8 * 8 * 4 + 64 * 64 * 256 * critic.startswith("iqac")
    assert update == 3 * inference - 2 * cost.BATCH * spared


def test_the_chains_true_returns_are_those_of_its_episodes():
    steps = np.array(list(tabular_methods.transitions(50, np.random.default_rng(0)))).reshape(
        50, -1, 4
    )
    rewards, discounts = steps[..., 1], steps[..., 3]
    returns = (rewards[:, 1:] * discounts.cumprod(1)[:, :-1]).sum(1) + rewards[:, 0]
    np.testing.assert_allclose(
        np.unique(returns.round(9)), np.sort(tabular_methods.true_returns(0))
    )
    assert not discounts[:, -1].any()


def test_imputation_keeps_the_expectiles_that_naive_backups_shrink():
    levels = (np.arange(9) + 0.5) / 9

    def expectiles(samples):
        return np.array([stats.expectile(samples, level) for level in levels])

    naive = imputed = 2 * levels - 1  # Those of a fair coin.
    for top in (0.607, 0.389, 0.249):
        naive, imputed = expectiles(naive), expectiles(impute(imputed))
        assert naive[-1] == pytest.approx(top, abs=1e-3)
        assert imputed[-1] == pytest.approx(0.89, abs=0.03)


def test_only_naive_expectiles_lose_the_spread():
    for name, (learned, _) in learn_chain(episodes=800, seed=0).items():
        share = (learned[0].variance / truth(0).variance).sqrt()
        if name == "ER-naive":
            assert share < 0.25
            assert energy_distance(learned[0], truth(0)) > 0.8
        else:
            assert share == pytest.approx(1, abs=0.15), name
            assert energy_distance(learned[0], truth(0)) < 0.2, name


def test_the_commands(out, capsys, monkeypatch):
    monkeypatch.setattr(cost, "BATCH", 2)
    assert main(["study", "cost"]) == 0
    assert "544,901" in capsys.readouterr().out
    tabular = ["study", "tabular", "--episodes", "5", "--out", str(out)]
    assert main(tabular) == 0
    assert "reconstruction" in (out / "report.html").read_text()
    assert main(tabular) == 2, "a report is never overwritten"
    assert main(["study", "variance", "--episodes", "1k", "--out", str(out / "variance")]) == 0
    assert "optimal constant" in (out / "variance/report.html").read_text()
