"""Runs stored by released versions keep opening. Never remake these folders: add new ones."""

import shutil
from pathlib import Path

import pytest

import gmac_dist
from gmac_dist.config import Request, Settings
from gmac_dist.driver.saved_game import StoredGame
from tests.support import assert_consistent

STORED = Path(__file__).with_name("stored")


def test_format_1(out):
    shutil.copytree(STORED / "format-1", out)
    returns = gmac_dist.load(out).value_distribution([0, 0, 0.05, 0])
    assert (returns.mean.item(), returns.variance.item()) == pytest.approx(
        (33.9197, 206.568), rel=1e-4
    )
    summary = gmac_dist.resume(out, workers=0, steps=6144).summary
    assert (summary["steps"], summary["updates"]) == (6144, 3)
    assert_consistent(out)


def test_an_older_runs_settings_file_takes_nothing_from_todays_presets():
    request = Request.parse({}, STORED / "format-1/config.yaml")
    assert request.given.keys() == Settings.model_fields.keys()
    assert request.given["critic_gain"] == 1


@pytest.mark.parametrize(("name", "value"), [("zero", 0.0380), ("alphago", 0.1033)])
def test_self_play_in_format_1(out, name, value):
    shutil.copytree(STORED / f"{name}-format-1", out)
    run = StoredGame.open(out)
    game, judge = run.agent().game, run.team.readers["zero" if name == "zero" else "value"]
    assert judge(game.encode([game.start()]))[1][0] == pytest.approx(value, abs=0.002)
    assert gmac_dist.resume(out, workers=0, steps=2 * run.steps).summary["resumes"] == 1
    assert_consistent(out)


def test_a_whole_study_in_format_1(out):
    shutil.copytree(STORED / "finished-study-format-1", out)
    settings = {"vary": {"algo": ["trpo"]}, "steps": 2048, "workers": 0, "episodes": 2}
    results = gmac_dist.compare("CartPole-v1", seeds=2, critic="q", out=out, **settings).results
    assert results["status"].tolist() == ["finished"] * 2
    assert results["score"][0] == pytest.approx(18.850575)
