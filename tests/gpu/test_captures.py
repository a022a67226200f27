"""A capture that goes wrong is noticed, and costs only speed."""

import gc
import sys

import pytest
import torch
from torch import nn

from gmac_dist import PPO
from gmac_dist.engine.capture import captured
from gmac_dist.networks.network import Network
from tests.support import make_job, make_learner

pytestmark = pytest.mark.usefixtures("gpu")


class Line(Network):
    def __init__(self):
        super().__init__()
        self.torso = nn.Linear(3, 2).requires_grad_(False)


def test_each_call_takes_effect_once_and_most_are_replays(caplog):
    total, calls = torch.zeros(3, device="cuda"), []

    def add(x):
        calls.append(None)
        return (total.add_(x).sum(),)

    step = captured(add, Line().to("cuda"), changes=[total])
    assert [float(step(torch.ones(3))[0]) for _ in range(40)] == list(range(3, 121, 3))
    assert len(calls) == 2 + 1 + 5  # Warming up, the capture, and checks at 3, 4, 8, 16 and 32.
    assert not caplog.text


def test_a_replay_that_disagrees_gives_way_to_eager_calls(caplog, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    total = torch.zeros((), device="cuda")
    step = captured(lambda x: (total.add_(x.sum()).clone(),), Line().to("cuda"), changes=[total])
    assert [float(step(torch.ones(1))[0]) for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert caplog.text.count("other results than an eager call") == 1


OUTSIDE = {}
EDITS = {
    "a number, however slightly": lambda x, late: x * (0.999999 if late else 1.0),
    "a function": lambda x, late: x.relu() if late else x.abs(),
    "an index": lambda x, late: x[1:] if late else x[:1],
    "a tensor from outside": lambda x, late: x * OUTSIDE[late],
    "a host's tensor": lambda x, late: x * torch.tensor(0.999 if late else 1.0),
    "what is returned": lambda x, late: [x * 1, x * 2][late],
}


@pytest.mark.parametrize("edit", EDITS)
def test_python_that_changes_is_noticed_at_the_next_check(edit, caplog):
    OUTSIDE.update({late: torch.ones(2, device="cuda") for late in (False, True)})
    step = captured(lambda x: (EDITS[edit](x, call > 10),), Line().to("cuda"))
    for call in range(1, 17):  # noqa: B007
        assert not caplog.text
        step(torch.ones(2))
    assert "does something else than when it was captured" in caplog.text


@pytest.mark.parametrize("how", ["a tracer", "a breakpoint"])
def test_under_a_debugger_every_call_runs_its_python(how, caplog, monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    monkeypatch.setattr(sys, "gettrace", lambda: print if how == "a tracer" else None)

    def double(x):
        calls.append(how == "a breakpoint" and breakpoint())
        return (2 * x,)

    step = captured(double, Line().to("cuda"))
    for _ in range(12):
        step(torch.ones(1))
    assert len(calls) == 12
    assert "debugger" in caplog.text


@pytest.mark.parametrize("eager", [False, True])
def test_an_edit_of_ppo_that_anneals_a_weight_takes_effect(eager, caplog, monkeypatch):
    weights, loss = [], PPO.loss

    def annealed(self, batch, outputs):
        weights.append(0.01 * 0.999 ** len(weights))
        return loss(self, batch, outputs) - weights[-1] * outputs.entropy.mean()

    monkeypatch.setattr(PPO, "loss", annealed)
    job = make_job("CartPole-v1", envs=2, rollout=4, steps=40, eager=eager)
    learner = make_learner(job, device="cuda")
    weights.clear()
    learner.advance(0, 60)
    assert len(weights) == 5 * 6
    assert ("runs eagerly" in caplog.text) != eager


def test_a_step_that_cannot_be_captured_runs_eagerly(caplog):
    total = torch.zeros((), device="cuda")

    def add(x):
        return (total.add_(1 if x.sum() > 0 else 100).clone(),)

    step = captured(add, Line().to("cuda"), changes=[total])
    results = [float(step(torch.tensor([sign]))[0]) for sign in (1, 1, 1, -1, 1)]
    assert results == [1, 2, 3, 103, 104]
    assert caplog.text.count("could not be captured") == 1


def test_a_graph_outlives_many_others_as_in_a_worker_that_is_often_reassigned(caplog):
    model, inputs = Line().to("cuda"), torch.rand(4, 3)

    def new_step():
        step = captured(lambda x: (model.torso(x),), model)
        for _ in range(4):
            step(inputs)
        return step

    lasting = new_step()
    for _ in range(40):
        new_step()
    gc.collect()
    torch.testing.assert_close(lasting(inputs)[0].cpu(), model.torso(inputs.cuda()).cpu())
    assert not caplog.text
