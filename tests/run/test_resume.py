import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import gmac_dist
from gmac_dist import RefusedError, TrainingError
from gmac_dist.run.folder import RunFolder
from tests.support import assert_consistent, make_job, saved
from tests.toys import Noisy, Poisoned, Toy, make_toy

SMALL = {"workers": 0, "envs": 4, "rollout": 16, "quiet": True}


def test_a_restored_state_is_the_saved_one(stored_run):
    snapshot, state = saved(stored_run), make_job("CartPole-v1").update_rule("cpu")
    state.restore(snapshot)
    assert state.export().keys() == snapshot.arrays.keys()
    for name, array in state.export().items():
        assert array.any() or name == "model/scaling.offset", name  # Only images have one.
        np.testing.assert_array_equal(array, snapshot.arrays[name])


def test_a_run_stopped_halfway_carries_on(out):
    first = gmac_dist.train(Toy, steps=640, target_score=3, lr=1e-3, out=out, **SMALL).summary
    halfway, rows = saved(out), len(pd.read_csv(out / "metrics.csv"))
    assert first["steps"] == 64
    with (out / "metrics.csv").open("a") as log:
        log.write("99999,after the checkpoint, and half wri")

    second = gmac_dist.resume(out, env=Toy, workers=0).summary
    assert (second["steps"], second["updates"]) == (640, 10)
    assert second["seconds"] > first["seconds"]
    assert_consistent(out)
    rates = [1e-3 * (1 - steps / 640) for steps in range(64, 640, 64)]
    assert pd.read_csv(out / "metrics.csv")["lr"][rows] == pytest.approx(np.mean(rates))
    for name in ("optimizer/steps", "statistics/observations/count", "statistics/returns/count"):
        assert saved(out).arrays[name] == 10 * halfway.arrays[name]


def test_resumed_envs_do_not_replay_their_first_episodes(out):
    gmac_dist.train(Noisy, steps=64, out=out, **SMALL)
    first = saved(out).arrays["statistics/observations/mean"]
    gmac_dist.resume(out, env=Noisy, workers=0, steps=128)
    assert saved(out).arrays["statistics/observations/mean"] != pytest.approx(first)


def test_raising_steps_stretches_the_schedule_and_says_so(stored_run, caplog):
    assert gmac_dist.resume(stored_run, workers=0).summary["steps"] == 4096
    assert "raise --steps" in caplog.text
    with pytest.raises(RefusedError, match="already taken 4,096"):
        gmac_dist.resume(stored_run, workers=0, steps=100)
    assert gmac_dist.resume(stored_run, workers=0, steps=8192).summary["steps"] == 8192
    assert "stretched" in caplog.text
    assert "steps: 8192" in (stored_run / "config.yaml").read_text()


def test_config_yaml_repeats_the_run(stored_run, tmp_path):
    again = gmac_dist.train(config=stored_run / "config.yaml", workers=0, out=tmp_path / "again")
    for name, array in saved(stored_run).arrays.items():
        np.testing.assert_array_equal(saved(again.path).arrays[name], array)


def test_stored_code_must_be_named_again(out):
    gmac_dist.train(make_toy, steps=1, out=out, **SMALL)
    for attempt in (gmac_dist.evaluate, gmac_dist.resume):
        with pytest.raises(RefusedError, match=r"--env tests\.toys:make_toy"):
            attempt(out)
    with pytest.raises(RefusedError, match="consent"):
        gmac_dist.train(config=out / "config.yaml")
    with pytest.raises(RefusedError, match="but the run had"):
        gmac_dist.evaluate(out, env="CartPole-v1")
    assert gmac_dist.evaluate(out, env=make_toy, episodes=50)["scores"] == [3] * 50


def test_a_new_process_without_ray_scales_observations_as_training_did(out):
    gmac_dist.train(partial(Toy, centre=1000.0), steps=12_800, gamma=1, out=out, **SMALL)
    program = (
        "import sys, gmac_dist; policy = gmac_dist.load(sys.argv[1]);"
        "print([policy.value_distribution([[1000], [1002]]).mean.tolist() for _ in range(2)]);"
        "assert 'ray' not in sys.modules"
    )
    first, second = json.loads(subprocess.check_output([sys.executable, "-c", program, out]))
    assert first == second == pytest.approx([3, 1], abs=0.1)


@pytest.mark.parametrize(("field", "value"), [("reward", np.nan), ("observation", np.inf)])
def test_a_non_finite_input_is_named_and_the_checkpoint_stays_good(out, field, value):
    env = partial(Poisoned, field, value)
    with pytest.raises(TrainingError, match=f"<partial> .* non-finite {field}"):
        gmac_dist.train(env, out=out, **SMALL)
    assert all(np.isfinite(array).all() for array in saved(out).arrays.values())
    assert json.loads((out / "summary.json").read_text())["stopped_by"] == "error"


def test_an_existing_run_is_never_overwritten(stored_run):
    before = (stored_run / "episodes.csv").read_bytes()
    with pytest.raises(RefusedError, match="already holds a run"):
        gmac_dist.train("CartPole-v1", out=stored_run)
    with pytest.raises(RefusedError, match="not an empty folder"):
        gmac_dist.train("CartPole-v1", out=stored_run.parent)
    with RunFolder(stored_run).locked(), pytest.raises(RefusedError, match="in use"):
        gmac_dist.resume(stored_run, steps=10_000)
    assert (stored_run / "episodes.csv").read_bytes() == before


def test_a_run_too_large_for_the_machine_is_refused(out):
    with pytest.raises(RefusedError, match="GiB of memory"):
        gmac_dist.train("Pong", envs=16_000, rollout=100_000, out=out)
    assert not out.exists()
