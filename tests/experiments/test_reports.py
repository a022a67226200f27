"""Reports on made-up studies, whose right conclusions are known."""

import html
import re
import shutil

import pandas as pd
import pytest

from benchmarks.made_up_study import write_study
from gmac_dist.analysis.experiments.grid import Grid
from gmac_dist.analysis.experiments.presentation import Presentation
from gmac_dist.analysis.experiments.results import load_any, load_study
from gmac_dist.analysis.experiments.tables import (
    final_scores,
    improvements,
    suite_scores,
    times_to_score,
)
from gmac_dist.analysis.experiments.validity import cautions, differences, kind_of_study
from gmac_dist.cli import main
from tests.support import ROOT

ARMS = [{"lr": 0.001}, {"lr": 0.002}]


def grid_of(folder, envs=("Pong",), arms=ARMS, seeds=5, reach=None):
    """Arm i's runs climb in a straight line to 10 (i + 1) + seed."""
    write_study(folder, list(envs), arms, seeds)
    return Grid(load_study(folder), Presentation(reach))


def test_a_clear_winner_needs_five_seeds(tmp_path):
    five, three = grid_of(tmp_path / "5"), grid_of(tmp_path / "3", seeds=3)
    assert [row["IQM"].split()[0] for row in final_scores(five)] == ["12", "22"]
    assert [row["verdict"] for row in improvements(five)] == ["X is better"]
    assert not list(cautions(five))
    assert [row["verdict"] for row in improvements(three)] == ["too few seeds to tell"]
    assert "too few seeds" in next(cautions(three))


def test_seeds_that_never_get_there_stay_in_the_count(tmp_path):
    worse, better = times_to_score(grid_of(tmp_path, reach=11.5))
    assert (worse["seeds there"], worse["median seconds"]) == ("2 of 5", "not reached")
    assert better["seeds there"] == "5 of 5"


def test_protocols_are_never_pooled(tmp_path):
    grid = grid_of(tmp_path, ["Pong", "BoxingNoFrameskip-v4", "ALE/Pong-v5", "CartPole-v1"])
    assert {row["suite"] for row in suite_scores(grid)} == {"2 Atari games, sticky actions 0"}
    assert list(grid.cells) == ["Pong", "Boxing", "Pong (sticky 0.25)", "CartPole-v1"]
    assert "not pooled" in next(cautions(grid))


def test_settings_that_came_from_defaults_are_listed(tmp_path):
    grid = grid_of(tmp_path, arms=[{"algo": "a3c"}, {"algo": "a2c"}])
    sources = {row["setting"]: row["source"] for row in differences(grid)}
    assert sources.pop("algo") == "varied"
    assert sources == dict.fromkeys(["schedule", "send", "batch", "lr"], "its default")
    assert "not a controlled experiment" in kind_of_study(grid)


def test_failed_and_disturbed_runs_are_marked(tmp_path):
    write_study(tmp_path, ["Pong"], ARMS, seeds=2)
    first, second, *_ = (result.folder for result in load_study(tmp_path))
    shutil.rmtree(first)
    first.with_suffix(".error").write_text("the gearbox fell off")
    summary = second / "summary.json"
    summary.write_text(summary.read_text().replace('"workers_lost": 0', '"workers_lost": 2'))
    assert main(["report", str(tmp_path)]) == 0
    table, page = pd.read_csv(tmp_path / "results.csv"), (tmp_path / "report.html").read_text()
    assert table["status"].tolist() == ["failed", *["finished"] * 3]
    assert table["disturbed"].tolist() == [False, True, False, False]
    assert "the gearbox fell off" in page
    assert "workers lost: 2" in page


@pytest.mark.parametrize("name", ["=HYPERLINK(\"x\",'y')", "<img src=x onerror=alert(1)>$a^$"])
def test_names_stay_text(tmp_path, name):
    write_study(tmp_path, [name], ARMS, seeds=1)
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r"<(img|script|link)|(src|href)=\"[^#]", page)
    assert name in html.unescape(page[page.index("<svg") : page.index("</svg>")])
    assert set(pd.read_csv(tmp_path / "results.csv")["env"]) == {re.sub("^=", "'=", name)}


def test_loose_runs_are_told_apart_and_evaluated(stored_run, tmp_path, capsys):
    other = shutil.copytree(stored_run, tmp_path / "other")
    config = other / "config.yaml"
    config.write_text(config.read_text().replace("lam: 0.95", "lam: 0.5"))
    assert main(["report", str(tmp_path), "--episodes", "4", "--out", str(tmp_path / "r")]) == 0
    table = pd.read_csv(tmp_path / "r/results.csv")
    assert table[["lam", "eval_episodes", "steps"]].to_numpy().tolist() == [
        [0.5, 4, 4096],
        [0.95, 4, 4096],
    ]
    assert "differ only in lam" in capsys.readouterr().out
    assert main(["report", str(other), "--out", str(other)]) == 2, "a run's own report is kept"


def test_two_studies_in_one_folder_are_not_pooled_as_seeds(tmp_path):
    write_study(tmp_path / "one", ["Pong"], [{"schedule": "sync", "gamma": 0.9}], seeds=1)
    write_study(tmp_path / "two", ["Pong"], [{"schedule": "async", "gamma": 0.5}], seeds=1)
    grid = Grid(load_any([tmp_path], 30))
    assert len(grid.arms) == 2
    assert "not a controlled experiment" in kind_of_study(grid)


def test_an_interrupted_run_is_not_scored(stored_run):
    summary = stored_run / "summary.json"
    summary.write_text(summary.read_text().replace('by": "steps"', 'by": "interrupt"'))
    assert [result.status for result in load_any([stored_run], 30)] == ["unfinished"]


def test_each_seed_is_evaluated_on_episodes_of_its_own(stored_run, tmp_path):
    """The same weights, under two seeds."""
    other = shutil.copytree(stored_run, tmp_path / "other")
    config = other / "config.yaml"
    config.write_text(config.read_text().replace("seed: 0", "seed: 1"))
    first, second = (result.evaluation["scores"] for result in load_any([stored_run, other], 8))
    assert first != second


def test_a_run_that_cannot_be_written_to_is_still_reported(stored_run):
    (stored_run / ".lock").unlink()
    (stored_run / ".lock").mkdir()  # Permissions would not stop root.
    assert [result.status for result in load_any([stored_run], 2)] == ["finished"]
    assert not (stored_run / "evaluation.json").exists()


def test_a_self_play_run_is_left_out_of_a_folders_report(stored_run, tmp_path, caplog):
    shutil.copytree(ROOT / "tests/run/stored/zero-format-1", tmp_path / "game")
    assert [result.folder for result in load_any([tmp_path], 2)] == [stored_run]
    assert "game is left out" in caplog.text


def test_arms_are_labelled_and_ordered(tmp_path, capsys):
    write_study(tmp_path, ["Pong"], ARMS, 5)
    assert main(["report", str(tmp_path), "--labels", "Slow,<Fast>", "--order", "<Fast>"]) == 0
    assert re.search(r"<Fast> +5 22 .*\n.*Slow +5 12 ", capsys.readouterr().out)
    page = (tmp_path / "report.html").read_text()
    assert "lr=0.001" not in page and "<Fast>" not in page
    assert set(pd.read_csv(tmp_path / "results.csv")["label"]) == {"Slow", "<Fast>"}
    for flags in (["--labels", "A"], ["--labels", "A,A"], ["--order", "Fast"]):
        assert main(["report", str(tmp_path), *flags]) == 2


def test_one_arm_is_a_plain_summary_over_seeds(tmp_path):
    write_study(tmp_path, ["Pong"], ARMS[:1], 3)
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "summary of 3 seeds" in page and "<td>2</td><td>12</td>" in page
    assert not re.search(r"\barms?\b|verdict", page)
