"""Numbers from an episode's last `info`."""

import pandas as pd
import pytest

import gmac_dist
from gmac_dist.cli import main
from tests.support import read_events

ENV = "tests.lab_envs:Reporting"
SMALL = {"envs": 4, "rollout": 16, "steps": 256}


@pytest.mark.parametrize(
    "method", [{"workers": 2}, {"workers": 2, "algo": "a3c"}, {"workers": 0, "algo": "reinforce"}]
)
def test_they_reach_every_log(out, method, capsys):
    keys = "distance,score"
    run = gmac_dist.train(ENV, info_keys=keys, eval_every=200, out=out, **SMALL | method)
    episodes = run.episodes
    assert (episodes["is_success"] == episodes["score"]).all() and episodes["score"].nunique() == 2
    assert (episodes["distance"] == 7.5).all() and (episodes["info_score"] == -1).all()
    assert run.metrics["is_success"].iloc[-1] == pytest.approx(run.summary["score"], abs=1e-5)
    assert "distance 7.5" in capsys.readouterr().out
    events = read_events((out / "events.out.tfevents.0").read_bytes())
    assert {"distance", "is_success"} <= {v.tag for event in events for v in event.summary.value}
    evaluations = pd.read_csv(out / "evaluations.csv")
    assert (evaluations["is_success"] == evaluations["mean"]).all()
    assert "7.50</b>distance" in (out / "report.html").read_text()


def test_evaluation_plays_a_variant_and_a_resumed_run_keeps_its_columns(out, capsys):
    gmac_dist.train(ENV, workers=0, out=out, quiet=True, **SMALL)
    flags = "--trust", "--env-kwargs", "distance=2.5", "--info-keys", "distance"
    assert main(["eval", str(out), *flags]) == 0
    assert "Mean distance: 2.5" in capsys.readouterr().out
    result = gmac_dist.evaluate(out, trust=True)
    assert result["info"] == {"is_success": result["mean"]}
    run = gmac_dist.resume(out, trust=True, workers=0, steps=512)
    assert run.episodes["is_success"].count() == run.summary["episodes"]
    assert not list(out.glob("*.saved*"))


def test_a_misspelt_key_and_a_text_are_named_once(out, caplog):
    run = gmac_dist.train(ENV, info_keys=["distanse", "name"], workers=0, out=out, **SMALL)
    assert caplog.text.count("Did you mean distance?") == caplog.text.count("its name is 'x'") == 1
    assert list(run.episodes)[5:] == ["is_success"]
