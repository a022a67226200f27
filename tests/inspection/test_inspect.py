import sys
from functools import partial

import imageio_ffmpeg
import pytest
import torch

import gmac_dist
from gmac_dist.analysis.inspection.episode import play, real_returns
from gmac_dist.cli import main
from gmac_dist.networks.model import ActorCritic
from tests.support import gmac, make_job
from tests.toys import Toy, TwoPeaks


def returns_in(env, **settings):
    """The episode's returns, and 200 real ones from step 1, under a critic that always says 8."""
    job = make_job(env, critic="scalar", gamma=0.5, **settings)
    model, draws = ActorCritic.seeded(job.task.spaces, job.settings), torch.Generator()
    model.critic.linear.weight.data.zero_()
    model.critic.linear.bias.data.fill_(8)
    policy = gmac_dist.Policy(model, job.task.spaces, job.settings)
    envs = [job.task.single_env(job.settings, pictures=False) for _ in range(7)]
    episode = play(policy, envs[0], 0, 100, draws)
    return episode, real_returns(policy, envs, episode.saved_states[1], 200, draws)


@pytest.mark.parametrize(
    ("toy", "clip_rewards", "expected"),
    [
        ({"reward": 4}, False, [7, 6, 4]),
        ({"reward": 4}, True, [1.75, 1.5, 1]),
        ({"reward": 4, "ending": "truncated"}, True, [2.75, 3.5, 5]),
    ],
)
def test_returns_are_those_that_the_critic_was_trained_on(toy, clip_rewards, expected):
    episode, real = returns_in(partial(Toy, **toy), clip_rewards=clip_rewards)
    assert episode.returns.tolist() == expected
    assert real.tolist() == [expected[1]] * 200
    assert episode.scores[-1] == 12


def test_real_returns_toss_their_own_coins():
    _, real = returns_in(TwoPeaks)
    assert set(real.tolist()) == {-1, 1}
    assert abs(real.mean()) < 0.2


def test_the_command_writes_a_page_and_a_frame_for_every_step(stored_run):
    result = gmac("inspect", stored_run, "--steps", 8, "--at", "0, 5", "--returns", 4)
    assert (result.returncode, result.stderr) == (0, "")
    assert "these together" in result.stdout
    assert imageio_ffmpeg.count_frames_and_secs(stored_run / "inspection.mp4")[0] == 8
    page = (stored_run / "inspection.html").read_text()
    assert 'type="range" min="0" max="7"' in page
    assert 'data-step="5"' in page


def test_a_quantile_critic_in_an_environment_that_cannot_draw(out, caplog):
    gmac_dist.train("Toy-v0", critic="iqac-e", epochs=1, envs=2, steps=1, workers=0, out=out)
    assert main(["inspect", str(out), "--states", "0", "--out", str(out / "seen")]) == 0
    assert "without the environment" in caplog.text
    assert (out / "seen/inspection.html").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--at 9999", "There is no step 9,999"),
        ("--at first", "--at is 'first'"),
        ("--steps 1M", "at most 30,000"),
        ("--out /dev/null/x", "Cannot write in"),
    ],
)
def test_refusals(stored_run, capsys, flags, message):
    assert main(["inspect", str(stored_run), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(stored_run.glob("inspection.*"))


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [("imageio_ffmpeg", "inspect .", "video"), ("mujoco", "train Hopper-v5", "mujoco")],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, capsys, module, command, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(command.split()) == 2
    assert f"pip install 'gmac-dist[{extra}]'" in capsys.readouterr().err
