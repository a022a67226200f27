"""Environments, wrappers, networks and critics from outside the package."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import gmac_dist
from gmac_dist import RefusedError
from gmac_dist.cli import main
from gmac_dist.config.names import load_code, name_of
from gmac_dist.networks.model import ActorCritic
from tests.own_code import Absolute, Narrow, Pay
from tests.support import first_weights, make_job, make_worker
from tests.toys import Match, Toy

SMALL = {"envs": 4, "rollout": 16, "quiet": True}


def test_named_code_reaches_ray_workers_and_runs_again_only_with_consent(out, capsys):
    run = gmac_dist.train(
        Toy,
        env_kwargs={"length": 2},
        wrappers=[partial(Pay, plus=1), "tests.own_code:Pay(times=10)"],
        network=partial(Narrow, width=8),
        critic=Absolute,
        **SMALL | {"send": "gradients", "workers": 1, "steps": 128, "out": out},
    )
    assert set(run.episodes["score"]) == {2 * (1 + 1) * 10}
    assert "env: tests.toys:Toy()" in (out / "config.yaml").read_text(), "not the id Toy-v0"
    assert "network: tests.own_code:Narrow(width=8)" in (out / "config.yaml").read_text()

    named = {"network": "tests.own_code:Narrow(width=8)", "critic": Absolute, "env": Toy}
    named["wrappers"] = "tests.own_code:Pay(plus=1), tests.own_code:Pay(times=10)"
    for missing in named:
        with pytest.raises(RefusedError, match=f"stored {missing} .* consent"):
            gmac_dist.evaluate(out, **named | {missing: None})
    for command in (
        f"train --config {out}/config.yaml",
        f"compare Toy-v0 --config {out}/config.yaml",
    ):
        assert main(command.split()) == 2
        assert "consent" in capsys.readouterr().err
    assert main(f"resume {out} --trust --wrappers none --steps 256".split()) == 2
    assert main(f"resume {out} --trust --workers 0 --steps 256".split()) == 0
    assert set(run.episodes["score"]) == {40}
    assert gmac_dist.evaluate(out, trust=True)["mean"] == 40
    assert gmac_dist.load(out, **named).value_distribution([0]).variance == 0


def test_a_module_without_a_name_keeps_its_weights_and_must_be_passed_again(out):
    torso = nn.Sequential(nn.Linear(1, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, 4))
    before = torso[2].weight.clone()
    gmac_dist.train(
        "Toy-v0", network=torso, optimizer="muon", workers=0, steps=64, out=out, **SMALL
    )
    with pytest.raises(
        RefusedError, match="<Sequential> cannot be imported by name: pass it again"
    ):
        gmac_dist.load(out, trust=True)
    gmac_dist.resume(out, network=torso, workers=0, steps=128)
    trained = gmac_dist.load(out, network=torso).model.torso.module
    assert torch.equal(trained[0].weight, torso[0].weight)
    assert torch.equal(torso[2].weight, before)
    assert not torch.equal(trained[2].weight, before)


def test_a_built_in_part_cannot_be_swapped(stored_run):
    with pytest.raises(RefusedError, match="critic is gmac, and cannot become scalar"):
        gmac_dist.resume(stored_run, critic="scalar", steps="1M")


def test_a_torso_gets_named_inputs_with_channels_first():
    seen = {}

    class Spy(nn.Module):
        def __init__(self, shapes):
            super().__init__()
            seen["shapes"] = shapes

        def forward(self, inputs):
            seen.update(inputs)
            return inputs["more/1"]

    job = make_job(Match, network=Spy, normalize_observations=False)
    model = ActorCritic.seeded(job.task.spaces, job.settings, job.own)
    observation, _ = Match().reset(seed=0)
    gmac_dist.Policy(model, job.task.spaces, job.settings).act(observation)
    assert seen["shapes"] == {"more/0": (3,), "more/1": (2,), "picture": (1, 36, 40)}
    np.testing.assert_allclose(seen["picture"][0], observation["picture"] / 255, rtol=1e-6)
    assert seen["more/1"].tolist() == [[1000, 0.5]]
    assert seen["more/0"].argmax() == observation["more"][0] - 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"network": nn.Linear(9, 2)}, r"inputs of shape \(1,\): RuntimeError"),
        ({"network": nn.Flatten(0)}, r"must give \[batch, features\]"),
        ({"network": nn.Dropout()}, "holds a Dropout"),
        ({"network": nn.BatchNorm1d(1)}, "holds a BatchNorm1d"),
        ({"network": "tests.own_code:Narow"}, "Did you mean Narrow"),
        ({"network": "tests.own_code:Narrow(width=print(1))"}, "plain arguments"),
        ({"critic": nn.Linear}, "Cannot build the critic"),
        ({"critic": lambda features, settings: nn.Tanh()}, "must subclass gmac_dist.Critic"),
        ({"env_kwargs": {"lenght": 2}}, "unexpected keyword argument 'lenght'"),
        ({"env_kwargs": {"length": np.ones(2)}}, "only numbers, text"),
        ({"wrappers": "Pay"}, "module:name"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_code_that_cannot_work_is_refused_before_anything_is_written(out, code, message):
    with pytest.raises(RefusedError, match=message):
        gmac_dist.train("Toy-v0", out=out, **code)
    assert not out.exists()


def test_a_stored_name_gives_its_arguments_back():
    code = partial(Toy, length=(1, 2), ending="a, b)", centre={"x": [None, 1e-5]})
    again = load_code(name_of(code))
    assert (again.func, again.keywords) == (Toy, code.keywords)
    assert name_of(partial(Toy, centre=np.zeros(2))) == "<partial>"


@pytest.mark.parametrize("terminal_on_life_loss", [True, False])
def test_an_atari_game_takes_wrappers_and_keeps_its_protocol(terminal_on_life_loss):
    job = make_job(
        "Breakout",
        wrappers=partial(Pay, plus=5),
        env_kwargs="full_action_space=True",
        terminal_on_life_loss=terminal_on_life_loss,
        envs=1,
        rollout=300,
    )
    assert job.task.spaces.action.n == 18
    chunk = make_worker(job).collect(first_weights(job))
    assert set(chunk.payload.rewards.ravel()) == {1}
    episode = chunk.notes.endings[0]
    assert episode.score >= 5 * episode.length
    assert chunk.payload.terminated[: episode.length].sum() == (5 if terminal_on_life_loss else 1)
