"""An algorithm of the user's own, through the public names alone."""

import sys

import numpy as np
import pytest
import torch

import gmac_dist
from examples.auxiliary_loss import RewardPrediction
from examples.kl_penalty import KLPenalty
from gmac_dist import RefusedError, TrainingError
from gmac_dist.cli import main
from tests.support import ROOT, make_job, make_learner, saved

SMALL = {"envs": 4, "rollout": 8, "steps": 320}


class Probe(gmac_dist.A2C):
    """Its head learns the run's progress, times `scale`."""

    scale: float = 1.0
    label = "plain"

    def __init__(self, model, settings):
        super().__init__(model, settings)
        self.head = torch.nn.Parameter(torch.zeros(()))

    def advantages(self, trajectories):
        self.log("spread", trajectories.distributions.variance)
        return super().advantages(trajectories)

    def loss(self, batch, outputs):
        self.log("progress", self.progress)
        if self.progress > 0.5:
            self.log("late", 1)
        return super().loss(batch, outputs) + (self.head - self.scale * self.progress).abs()


@pytest.mark.parametrize("send", ["rollouts", "gradients"])
@pytest.mark.parametrize("schedule", ["sync", "pipelined", "async"])
def test_it_sees_progress_trains_its_head_and_logs_on_every_schedule_and_payload(schedule, send):
    job = make_job(
        "CartPole-v1", algo=Probe, scale=-9, schedule=schedule, send=send, lr=2e-3, **SMALL
    )
    updates = (learner := make_learner(job, workers=2)).advance(0, 60).updates
    seen = [update["progress"] for update in updates]
    assert seen == pytest.approx(np.arange(10) / 10, abs=0.11)
    assert "late" in updates[-1].keys() - updates[0].keys()
    assert all(update["spread"] > 0 for update in updates)
    assert learner.weights()["algorithm.head"] < -0.005


def test_a_penalty_is_trained_and_alike_in_rounds_of_gradients():
    def train(send="rollouts", **settings):
        job = make_job("CartPole-v1", algo=KLPenalty, send=send, minibatch=16, **SMALL, **settings)
        updates = make_learner(job, workers=2).advance(0, 60).updates
        return np.mean([update["kl"] for update in updates[:5]])

    assert (held := train(kl_weight=100)) < train(kl_weight=0) / 3
    assert train("gradients", kl_weight=100) == pytest.approx(held, rel=0.05)


def test_trpo_steps_on_the_loss_of_a_subclass():
    class Certain(gmac_dist.TRPO):
        def loss(self, batch, outputs):
            return outputs.logits.softmax(-1)[:, 0].mean()

    (learner := make_learner(make_job("CartPole-v1", algo=Certain, **SMALL))).advance(0, 60)
    first, second = learner.weights()["actor.linear.bias"]
    assert second > first + 0.01


def test_by_name_on_ray_workers_and_then_stored_with_consent(out, monkeypatch, capsys):
    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    flags = f"--algo auxiliary_loss:RewardPrediction --send gradients --workers 2 --out {out}"
    assert main(["train", "--reward-weight", "2", "CartPole-v1", "--steps=1", *flags.split()]) == 0
    assert gmac_dist.load(out).settings.algo_settings == {"reward_weight": 2}
    assert "reward_error" in (out / "report.html").read_text()
    before = saved(out).arrays["model/algorithm.head.weight"]
    with pytest.raises(RefusedError, match="consent"):
        gmac_dist.resume(out, steps=4096)
    with pytest.raises(RefusedError, match="consent"):
        gmac_dist.train(config=out / "config.yaml")
    run = gmac_dist.resume(out, algo=RewardPrediction, steps=4096, workers=0)
    assert run.metrics["reward_error"].notna().all()
    assert 0 < abs(saved(out).arrays["model/algorithm.head.weight"] - before).max() < 0.05


def test_compare_varies_its_settings_and_a_class_without_a_name(out):
    class Local(Probe):
        pass

    common = {"seeds": 1, "episodes": 1, "workers": 0} | SMALL
    study = gmac_dist.compare("CartPole-v1", algo=Local, vary={"scale": [-9, 9]}, out=out, **common)
    assert study.results[["scale", "status"]].to_numpy().tolist() == [
        [-9, "finished"],
        [9, "finished"],
    ]
    heads = [saved(out / run).arrays["model/algorithm.head"] for run in study.results["run"]]
    assert heads[0] < 0 < heads[1]
    assert "differ only in scale" in (out / "report.html").read_text()
    study = gmac_dist.compare(
        "CartPole-v1", vary={"algo": [gmac_dist.A2C, Local]}, out=f"{out}2", **common
    )
    assert study.results[["algo", "status"]].to_numpy().tolist() == [
        ["a2c", "finished"],
        ["<Local>", "finished"],
    ]


class Hides(gmac_dist.PPO):
    entropy_weight = 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": Probe, "scael": 1}, "Did you mean scale"),
        ({"algo": Probe, "scale": "big"}, "scale is 'big'"),
        ({"algo": Probe, "epochs": 2}, "no correction"),
        ({"algo": Hides}, "would hide the setting entropy_weight"),
        ({"algo": dict}, "derives from gmac_dist.PPO"),
        ({"algo": "ppo", "scale": 1}, "no setting 'scale'"),
        ({"algo": "ppo", "algo_settings": {"scale": 1}}, "no setting 'scale'"),
    ],
)
def test_mistakes_are_refused_before_the_run(out, settings, message):
    with pytest.raises(RefusedError, match=message):
        gmac_dist.train("CartPole-v1", out=out, **settings)
    assert not out.exists()


@pytest.mark.parametrize("wrong", [lambda o: o.entropy, lambda o: o.entropy.mean().detach()])
def test_a_loss_that_cannot_be_trained_is_named(out, wrong):
    algo = type("Wrong", (gmac_dist.PPO,), {"loss": lambda self, batch, outputs: wrong(outputs)})
    with pytest.raises(TrainingError, match="one number that has a gradient"):
        gmac_dist.train("CartPole-v1", algo=algo, workers=0, out=out)
