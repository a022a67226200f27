import json
import shlex
import subprocess

import gymnasium
import imageio_ffmpeg
import pytest
import ray

import gmac_dist
from gmac_dist import RefusedError
from gmac_dist.cli import main
from gmac_dist.distributed.connect import embedded_ray
from tests.support import GMAC, assert_consistent, namespaces
from tests.toys import Toy

ENDLESS = {"workers": 0, "envs": 4, "rollout": 16, "steps": "1B", "quiet": True}


def test_a_callback_sees_each_row_and_stops_the_run(out):
    rows = []
    run = gmac_dist.train(
        Toy, callback=lambda row: rows.append(row) or len(rows) == 2, out=out, **ENDLESS
    )
    assert run.summary["stopped_by"] == "callback"
    assert run.metrics["steps"].tolist() == [row["steps"] for row in rows]
    assert set(rows[0]) == set(run.metrics)
    assert gmac_dist.Run.open(out) == run
    assert_consistent(out)


def test_a_callbacks_error_is_raised_once_the_run_is_saved(out):
    with pytest.raises(KeyError, match="scroe"):
        gmac_dist.train(Toy, callback=lambda row: row["scroe"], out=out, **ENDLESS)
    assert_consistent(out)


def test_the_best_weights_outlive_a_collapse_and_a_resume(out):
    pay = [5.0]

    class Fading(Toy):
        def pay(self, action):
            return pay[0]

    def fade(row):
        pay[0] -= 1
        return pay[0] % 2

    first = gmac_dist.train(Fading, callback=fade, out=out, **ENDLESS)
    best, latest = (gmac_dist.load(out, checkpoint=which) for which in ("best", "latest"))
    assert best.logits([0]).tolist() != latest.logits([0]).tolist()
    second = gmac_dist.resume(out, env=Fading, callback=lambda row: True, workers=0)
    assert first.summary["best_score"] == second.summary["best_score"] == 15
    assert second.summary["score"] == 9
    assert gmac_dist.load(out, checkpoint="best").logits([0]).tolist() == best.logits([0]).tolist()


def test_a_run_without_enough_episodes_has_no_best(out):
    gmac_dist.train(Toy, out=out, **ENDLESS | {"steps": 1, "envs": 1})
    with pytest.raises(RefusedError, match="no best checkpoint"):
        gmac_dist.load(out, checkpoint="best")


def test_compare_takes_lists_and_code_that_has_no_name(out):
    def pays(reward):
        return Toy(reward=reward)

    study = gmac_dist.compare(
        pays,
        wrappers=lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1),
        vary={"env_kwargs": [{"reward": 1}, {"reward": 2}]},
        seeds=1,
        episodes=2,
        workers=0,
        steps=1,
        out=out,
    )
    assert study.results["score"].tolist() == [6, 9]
    assert (study.path / "report.html").exists()


def test_two_runs_in_the_users_own_ray_session_leave_it_open(tmp_path):
    with embedded_ray(2, 0, 100 * 2**20):
        mine = ray.put("mine")
        for name in "ab":
            assert gmac_dist.train(Toy, steps=1, out=tmp_path / name).summary["workers"] == 1
        assert ray.get(mine) == "mine"


def test_eval_films_an_episode(stored_run, tmp_path, capsys):
    video = tmp_path / "new folder/game.mp4"
    assert main(["eval", str(stored_run), "--episodes", "1", "--json", "--video", str(video)]) == 0
    assert len(json.loads(capsys.readouterr().out)["scores"]) == 1
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] > 8
    assert main(["eval", str(stored_run), "--video", str(stored_run / "config.yaml")]) == 2


@namespaces
def test_every_segment_logs_to_one_wandb_run(tmp_path):
    """Offline, and in a namespace without a network."""
    train = "train CartPole-v1 --workers 0 --steps 2k --wandb team/poles --out run"
    script = f"""
        ip link set lo up
        export WANDB_MODE=offline WANDB_ERROR_REPORTING=false HOME=$PWD
        {shlex.quote(GMAC)} {train}
        {shlex.quote(GMAC)} resume run --workers 0 --steps 4k --wandb team/poles
    """
    subprocess.run(["unshare", "-n", "sh", "-ec", script], cwd=tmp_path, check=True)
    first, second = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert first.name == second.name
    assert all(word in first.read_bytes() for word in (b"poles", b"critic_loss", b"gamma"))
