"""Runs stored by released versions keep opening. Never remake these folders: add new ones."""

import shutil
from pathlib import Path

import pytest

import gmac_dist
from gmac_dist.config import Request, Settings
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
