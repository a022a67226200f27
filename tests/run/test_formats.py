"""Runs stored by released versions keep opening. Never remake these folders: add new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import gmac_dist
from gmac_dist.algorithms.train import task_for
from gmac_dist.cli import main
from gmac_dist.config import Request, Settings
from gmac_dist.config.consent import Consent
from gmac_dist.selfplay.stored import StoredGame
from tests.awkward import stacked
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
    run = StoredGame.open(out, Consent())
    game = run.agent().game
    evaluator = run.team("cpu").readers["zero" if name == "zero" else "value"]
    assert evaluator(game.encode([game.start()]))[1][0] == pytest.approx(value, abs=0.002)
    assert gmac_dist.resume(out, workers=0, steps=2 * run.steps).summary["resumes"] == 1
    assert_consistent(out)


def test_a_whole_study_in_format_1(out):
    shutil.copytree(STORED / "finished-study-format-1", out)
    settings = {"vary": {"algo": ["trpo"]}, "steps": 2048, "workers": 0, "episodes": 2}
    results = gmac_dist.compare("CartPole-v1", seeds=2, critic="q", out=out, **settings).results
    assert results["status"].tolist() == ["finished"] * 2
    assert results["score"][0] == pytest.approx(18.850575)


def test_a_policy_that_learnt_with_badly_rounded_constants_acts_as_it_did(out):
    shutil.copytree(STORED / "constants-format-1", out)
    seen = np.float32([[0, 0, 0.05, 0, 101325.3, 293.15]])
    before = gmac_dist.load(out)
    assert before.logits(seen)[0].tolist() == pytest.approx([-0.52946, 0.48546], abs=1e-4)
    (logits,) = onnxruntime.InferenceSession(gmac_dist.export(out)).run(
        ["logits"], {"observation": seen}
    )
    np.testing.assert_allclose(logits, before.logits(seen), atol=1e-3)
    gmac_dist.resume(out, trust=True, workers=0, steps=22_000)
    old, new = (
        p.model.normalizer(torch.tensor(seen), torch.float32) for p in (before, gmac_dist.load(out))
    )
    torch.testing.assert_close(new[:, 4:], old[:, 4:], atol=1e-3, rtol=0)


def test_a_report_makes_a_stored_studys_evaluations_again(out):
    shutil.copytree(STORED / "finished-study-format-1", out)
    assert main(["report", str(out)]) == 0
    assert pd.read_csv(out / "results.csv")["status"].tolist() == ["finished"]
    assert json.loads(next(out.rglob("evaluation.json")).read_text())["seed"] == 0


def test_a_run_whose_stack_of_frames_went_to_dense_layers_keeps_them():
    request = Request.parse({"env": stacked}, STORED / "format-1/config.yaml")
    assert not task_for(request).spaces.images


def test_a_run_in_format_2_goes_on_without_the_masks_and_convolutions_that_it_never_had(out):
    shutil.copytree(STORED / "format-2", out)
    seen = (np.arange(18) == 4).reshape(3, 3, 2)
    assert gmac_dist.load(out).logits(seen).tolist() == pytest.approx([0.1171, -0.1286], abs=1e-4)
    assert gmac_dist.resume(out, trust=True, workers=0, steps=1024).summary["updates"] == 4
    assert (gmac_dist.load(out).spaces.masks, gmac_dist.load(out).spaces.grids) == (None, False)
    assert pd.read_csv(out / "evaluations.csv")["steps"].tolist() == [256, 512, 768, 1024]
    assert main(["status", str(out)]) == 0
    assert_consistent(out)
