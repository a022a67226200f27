import numpy as np
import pytest
import torch
from torch import nn

from gmac_dist.agent.network import Network
from gmac_dist.training import graphs
from gmac_dist.training.recording import Recording
from tests.support import make_job, make_learner


class Assorted(nn.Module):
    """Layers that no built-in network has."""

    capturable = True

    def __init__(self, shape):
        super().__init__()
        self.convolve = nn.Sequential(nn.Conv1d(1, 8, 1), nn.GroupNorm(2, 8), nn.MaxPool1d(2))
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.recur = nn.GRU(8, 8, batch_first=True)

    def forward(self, inputs):
        tokens = self.convolve(inputs.unsqueeze(1)).transpose(1, 2)
        return self.recur(self.attend(tokens))[0].flatten(1)


class Line(Network):
    def __init__(self):
        super().__init__()
        self.torso = nn.Linear(3, 2)


@pytest.mark.parametrize(
    ("env", "method"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"critic": "scalar", "value_clip": 0.2, "entropy_weight": 0.01}),
        ("CartPole-v1", {"critic": "q", "algo": "a2c", "optimizer": "rmsprop"}),
        ("CartPole-v1", {"critic": "iqac", "algo": "impala", "envs": 2}),
        ("CartPole-v1", {"lstm": 8}),
        ("Pendulum-v1", {"optimizer": "muon", "schedule": "pipelined"}),
        ("Pendulum-v1", {"critic": "iqac-e", "send": "gradients", "envs": 2}),
        ("Pendulum-v1", {"critic": "q-sa", "n_step": 3, "torsos": "separate"}),
        ("Pendulum-v1", {"algo": "trpo"}),
        ("CartPole-v1", {"network": Assorted}),
        ("tests.toys:Match", {"network": "mlp", "envs": 2}),
    ],
    ids=str,
)
def test_every_step_is_replayed_and_training_is_the_same_to_the_bit(monkeypatch, env, method):
    job = make_job(env, **{"envs": 8, "rollout": 8, "steps": 512} | method)
    recordings = []
    monkeypatch.setattr(
        graphs, "Recording", lambda: recordings.append(Recording()) or recordings[-1]
    )

    def after_training():
        learner = make_learner(job)
        assert learner.advance(0, 60).stopped_by == "steps"
        return learner.snapshot().arrays

    replayed = after_training()
    assert [recording.complete for recording in recordings] == [True] * 3  # Act, targets, descend.
    monkeypatch.setattr(graphs, "CALLS_UNTIL_CAPTURED", 10**9)
    np.testing.assert_equal(replayed, after_training())
    assert len(recordings) == 3


def in_place_after_a_view(x):
    doubled = x * 2
    column = doubled[:, 0]
    doubled.t_().add_(1)
    return column + 1, doubled


@pytest.mark.parametrize(
    ("step", "replayed"),
    [
        (in_place_after_a_view, True),
        (lambda x: (torch.zeros(4, 3).add_(x), *x.sort(0)), True),
        (lambda x: (x if x.sum() > 0 else -x,), False),
        (lambda x: (x[x > 0],), False),
        (lambda x, lstm=nn.LSTM(3, 2): (lstm(x)[0],), False),  # noqa: B008
        (lambda x: (x + x.is_same_size(x),), False),
        (lambda x: (torch.tensor([1.0]).add_(x.sum()),), False),
        (lambda x: (x.repeat(2**20, 1)[:4],), False),
    ],
    ids=["views", "constants", "branch", "mask", "lstm", "no tensor", "host tensor", "large"],
)
def test_a_step_is_replayed_only_where_that_is_right(step, replayed):
    calls, generator = [], torch.Generator().manual_seed(0)
    fast = graphs.graphed(lambda x: calls.append(x) or step(x), Line())
    inputs = torch.randn(10, 4, 3, generator=generator)
    results = [fast(x) for x in inputs]
    torch.testing.assert_close(results, [step(x) for x in inputs], rtol=0, atol=0)
    assert len(calls) == (graphs.CALLS_UNTIL_CAPTURED if replayed else len(inputs))


def test_a_replay_under_autocast_follows_the_weights():
    model, inputs = Line(), torch.ones(4, 3)
    with torch.no_grad(), torch.autocast("cpu"):
        fast = graphs.graphed(lambda x: (model.torso(x),), model)
        for _ in range(graphs.CALLS_UNTIL_CAPTURED):
            fast(inputs)
        model.torso.weight.fill_(2)
        model.torso.bias.zero_()
    assert (fast(inputs)[0] == 6).all()
