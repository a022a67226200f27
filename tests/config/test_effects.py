"""A setting either takes effect or is refused, and a settings file repeats its run."""

from types import SimpleNamespace

import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import gmac_dist
from gmac_dist import RefusedError
from gmac_dist.algorithms.train import job_for, task_for
from gmac_dist.cli import main
from gmac_dist.config import Request
from tests.support import make_job, make_learner
from tests.toys import Strict


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--value-clip 0.2", "--value-clip"),
        ("--target-kl 0.01", "--target-kl"),
        ("--n-step 3 --lam 0.5", "--lam"),
        ("--algo a2c --clip 0.1", "--clip"),
        ("--critic scalar --particles 8", "--particles"),
        ("--max-staleness 3", "--max-staleness"),
        ("--terminal-on-life-loss", "--terminal-on-life-loss"),
        ("--precision bfloat16", "--precision"),
        ("--stragglers 1", "--stragglers"),
        ("--rollout 8 --batch 100", "cannot be 100"),
    ],
)
@pytest.mark.parametrize("command", ["train", "compare"])
def test_a_setting_without_effect_is_refused(out, capsys, command, flags, named):
    assert main([command, "CartPole-v1", *flags.split(), "--out", str(out)]) == 2
    assert named in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--vary value_clip=0.1,0.2", 2),
        ("--vary algo=ppo,trpo --vary target_kl=0.01,0.02", 2),
        ("--vary critic=gmac,scalar --value-clip 0.2", 0),
        ("--vary algo+target_kl=ppo+0.01,trpo+0.01,trpo+0.02", 0),
    ],
)
def test_in_a_study_it_must_matter_somewhere_and_make_arms_differ(out, flags, status):
    assert (
        main(["compare", "CartPole-v1", *flags.split(), "--dry-run", "--out", str(out)]) == status
    )


def test_a_runs_own_file_may_hold_such_settings_but_a_short_one_may_not(stored_run, tmp_path):
    file = stored_run / "config.yaml"
    file.write_text(file.read_text().replace("value_clip: null", "value_clip: 0.2"))
    assert gmac_dist.train(config=file, workers=0, out=tmp_path / "again").summary["steps"] == 4096
    file.write_text("env: CartPole-v1\nvalue_clip: 0.2")
    with pytest.raises(RefusedError, match="no effect"):
        gmac_dist.train(config=file, out=tmp_path / "short")


def batches(job, workers):
    return pd.Series([u.batch for u in make_learner(job, workers).advance(0, 200).staleness])


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 8])
def test_a3cs_file_gives_the_same_batch_on_any_number_of_workers(out, workers):
    first = make_job("CartPole-v1", algo="a3c", rollout=4, steps=1500).for_workers(4)
    request = Request.parse(first.settings.model_dump())
    sizes = batches(job_for(request, task_for(request), "cpu").for_workers(workers), workers)
    assert sizes.mean() == pytest.approx(16, abs=0.2)
    assert 16 % workers or set(sizes) == {16}


def test_a3c_stores_its_batch(out):
    gmac_dist.train("CartPole-v1", algo="a3c", workers=0, steps=1, out=out)
    assert gmac_dist.load(out).settings.batch == 32 * 16


def test_the_papers_a3c_updates_on_five_steps_and_plays_all_its_environments():
    learner = make_learner(make_job("CartPole-v1", algo="a3c", preset="paper", steps=1600), 2)
    progress = learner.advance(0, 200)
    assert {update.batch for update in progress.staleness} == {5}
    assert {episode.slot for episode in progress.episodes} == set(range(16))


@pytest.mark.parametrize(
    "settings",
    [
        {"env": lambda: Strict(Discrete(2), Discrete(10**9))},
        {"env": "CartPole-v1", "particles": 4096, "components": 256, "minibatch": 2048},
    ],
)
def test_the_memory_check_counts_the_network_and_the_critic(out, monkeypatch, settings):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=16 * 2**30))
    with pytest.raises(RefusedError, match="GiB of memory"):
        gmac_dist.train(workers=0, out=out, **settings)


def test_info_keys_are_refused_on_atari(out):
    with pytest.raises(RefusedError, match="an info, which the Atari emulator does not give"):
        gmac_dist.train("Pong", info_keys="lives", workers=0, steps=1, out=out)
    assert not out.exists()
