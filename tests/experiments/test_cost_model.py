import json
from dataclasses import replace
from pathlib import Path

import pytest

from gmac_dist.analysis.experiments.cost_model import (
    CostModel,
    CpuUse,
    Layout,
    Observation,
    held_out,
)


def observe(layout, seconds, learner, worker, cpu=None, payload=0):
    """A summary from the seconds of one round, in which each environment gives one rollout."""
    worker = worker | {"waiting": seconds - sum(worker.values())}
    summary = {
        "steps_per_second": layout.envs * layout.rollout / seconds,
        "time_breakdown": {
            "learner": learner | {"waiting": seconds - sum(learner.values())},
            "workers": {phase: layout.workers * each for phase, each in worker.items()},
        },
        "bytes_per_step": {"payload": payload, "weights": 0},
    }
    return Observation.of(layout, summary, cpu)


def made_up(workers, envs, schedule):
    """One round, timed by hand. Every cost has its own dependence on the layout."""
    layout = Layout(workers, envs, 10, 10 * envs, schedule)
    own = envs / workers
    worker = {"emulation": 10 * own * 0.002, "inference": 10 * (0.001 + own * 0.0001)}
    messages = workers if workers <= 4 else 8 if schedule == "async" else 1  # From an aggregator.
    learner = {"learning": 0.005 + 10 * envs * 0.0001, "transfer": messages * 0.002}
    sides = sum(worker.values()) + 0.004, sum(learner.values())
    return observe(layout, sum(sides) if schedule == "sync" else max(sides), learner, worker)


@pytest.mark.parametrize("schedule", ["sync", "pipelined", "async"])
@pytest.mark.parametrize(
    ("workers", "envs", "limit"), [(8, 32, "the workers"), (128, 512, "the learner")]
)
def test_costs_per_step_and_per_call_are_told_apart(schedule, workers, envs, limit):
    model = CostModel.fit([made_up(*size, schedule) for size in ((1, 16), (2, 16), (1, 4))])
    unseen = made_up(workers, envs, schedule)
    assert model.predict(unseen.layout) == (pytest.approx(unseen.rate), limit)


def test_gradients_cost_the_learner_and_the_link_for_every_chunk():
    """A chunk is 40 steps. It takes a worker 90 ms, the learner 10 ms, and 1 MB."""
    layout = Layout(1, 4, 10, 40, "async", "gradients")
    run = observe(layout, 0.1, {"learning": 0.01}, {"emulation": 0.09}, payload=1e6 / 40)
    model = CostModel.fit([run])
    assert model.predict(replace(layout, workers=4, envs=16)).rate == pytest.approx(1600)
    many = replace(layout, workers=32, envs=64, batch=20)
    assert model.predict(many) == (pytest.approx(20 / 0.01), "the learner")
    assert model.predict(replace(many, bandwidth=1e7)) == (pytest.approx(20 / 0.1), "the link")


@pytest.mark.parametrize("schedule", ["sync", "pipelined"])
@pytest.mark.parametrize(("cpu", "rate"), [(1.0, 200), (0.01, 800)], ids=["computes", "sleeps"])
def test_only_work_that_computes_is_limited_by_the_cores(schedule, cpu, rate):
    layout = Layout(1, 8, 10, 80, schedule, cores=2)
    model = CostModel.fit([observe(layout, 0.8, {}, {"emulation": 0.8}, CpuUse(cpu, 0))])
    assert model.predict(replace(layout, workers=8)).rate == pytest.approx(rate)


def test_time_spent_queueing_for_a_core_is_not_a_cost():
    crowded = Layout(8, 8, 10, 80, cores=2)
    model = CostModel.fit([observe(crowded, 0.4, {}, {"emulation": 0.4}, CpuUse(2, 0))])
    assert model.predict(replace(crowded, workers=1)).rate == pytest.approx(100)
    assert model.predict(replace(crowded, cores=8)).rate == pytest.approx(800)


RECORDED = json.loads(Path(__file__).with_name("sleeping_runs.json").read_text())


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_runs_are_predicted_from_the_other_counts(name):
    """Real runs on two shared cores, of an environment that sleeps 10 ms in each step."""
    runs = [Observation.of(Layout(**r["layout"]), r, CpuUse(*r["cpu"])) for r in RECORDED[name]]
    for run in runs:
        assert held_out(runs, run.layout).rate == pytest.approx(run.rate, rel=0.2)
