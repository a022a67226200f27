"""`gmac scale`. One test makes real runs, and the others make up their measurements."""

import pandas as pd
import pytest

from gmac_dist.algorithms.train import settings_for, task_for
from gmac_dist.analysis.experiments import scale
from gmac_dist.analysis.experiments.scaling import (
    PER_WORKER,
    TOTAL,
    Measurement,
    Point,
    ScalingResults,
)
from gmac_dist.analysis.experiments.scaling_advice import cautions, conclusions, recommend
from gmac_dist.analysis.experiments.scaling_forecast import forecast
from gmac_dist.config import Request
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.run.command import Interrupts
from tests.support import ROOT, gmac


def test_scale_names_a_slow_environment_and_a_slow_learner(out):
    """Each step sleeps 2 ms. With 200 epochs of small minibatches, learning takes far longer.

    Every episode scores 3, which is the first arm's target.
    """
    result = gmac(
        *("scale", "tests.toys:SlowToy-v0", "--workers", 2, "--envs", 4, "--rollout", 16),
        *("--minibatch", 16, "--vary", "epochs+target_score=1+3,200+none", "--seconds", 1),
        *("--repeats", 1, "--out", out),
        cwd=ROOT,
    )
    assert result.returncode == 0, result.stderr
    assert "epochs=1, target_score=3: The bottleneck is the environment" in result.stdout
    assert "epochs=200, target_score=none: The bottleneck is the learner" in result.stdout
    assert "It reached 3 in 1 of 1 runs" in result.stdout
    table = pd.read_csv(out / "results.csv")
    assert (table["steps_per_second"] < 1000).all()
    assert table["ceiling"].between(1, 1000).all()
    assert table["above_cores"].tolist() == [usable_cores() < 2] * 4
    assert table["steps_to_target"].fillna(0).tolist() == [64, 64, 0, 0]
    assert table["other_cores"].notna().all()
    assert "Prediction, not a measurement" in (out / "report.html").read_text()


def speed_run(workers, rate=None, **fields):
    """Sync, with a learner that takes 1 ms per step and workers that take 4 ms."""
    sampling = 4 / workers
    summary = {
        "workers": workers,
        "steps_per_second": rate or 1000 / (1 + sampling),
        "time_breakdown": {
            "learner": {"learning": 1, "waiting": sampling},
            "workers": {"emulation": 4, "waiting": workers},
        },
        "bytes_per_step": {"payload": 9000, "weights": 1000, "network": 10_000},
        "worker_placement": [{"node": "far"}] * workers,
    }
    return Measurement(0, summary, **fields)


def score_run(seconds):
    """None is a run that was cut off."""
    stopped_by = "target_score" if seconds else "seconds"
    summary = {"seconds": seconds or 50, "steps": 100 * (seconds or 50), "stopped_by": stopped_by}
    return Measurement(0, summary)


def point(workers, rates=(None,), times=(), mode=TOTAL, envs=64, **fields):
    values = {"workers": workers, "envs": envs, "rollout": 8, "batch": 8 * envs}
    values |= {"schedule": "sync", "send": "rollouts", "critic_target": "lambda"}
    values |= {"cpus_per_worker": 1, "target_score": 7 if times else None}
    speeds, scores = [speed_run(workers, rate) for rate in rates], list(map(score_run, times))
    return Point({}, mode, values, speed_runs=speeds, score_runs=scores, **fields)


def test_the_figures_of_a_hand_computed_case():
    points = [point(1), point(2, rates=(10, 1000 / 3, 9000))]
    scaling = ScalingResults("any", points, 4, {1: 300, 2: 570})
    figures = scaling.figures_of(points[1])
    assert figures.pop("bottleneck") == "the environment"
    assert figures == pytest.approx(
        {
            "frames_per_second": 4000 / 3,
            "speed_up": 5 / 3,
            "efficiency": 5 / 6,
            "sampling_steps_per_second": 500,
            "sampling_speed_up": 2,
            "ceiling": 570,
            "ceiling_speed_up": 1.9,
        }
    )


@pytest.mark.parametrize(
    ("one", "two", "expected"),
    [
        ((99, 100, 101), (149, 150, 151), 2),
        ((99, 100, 101), (107, 108, 109), 1),  # A real gain, but a small one.
        ((80, 100, 140), (130, 150, 170), 1),  # Within the spread.
        ((99, 100, 101), (49, 50, 900), 1),  # One lucky run.
    ],
)
def test_more_workers_must_be_clearly_faster(one, two, expected):
    assert recommend([point(1, one), point(2, two)])[0].workers == expected


@pytest.mark.parametrize(
    ("one", "two", "expected", "reason"),
    [
        ((20, 21, 22), (30, 31, 32), 1, "3 of 3 runs, with a median of 21 s, the best"),
        ((30, 31, 32), (20, 21, 22), 2, "3 of 3 runs, with a median of 21 s, the best"),
        ((21, 31, 32), (20, 21, 22), 1, "The best median, 21 s with --workers 2"),
        ((20, 21, 22), (21, 31, 32), 1, "Others came close"),
        ((5, None, None), (30, 40, None), 2, "2 of 3 runs, with a median of 40 s"),
        ((5, None, None), (None, None, None), 2, "No count reached 7 in most of its runs"),
    ],
)
def test_the_advice_follows_the_time_to_the_score(one, two, expected, reason):
    chosen, why = recommend([point(1, [100], one), point(2, [200], two)])
    assert chosen.workers == expected
    assert reason in why


def test_fewer_environments_are_advised_only_for_their_time_to_the_score():
    def arm(*times):
        sizes = ({"envs": 64}, {"envs": 8, "mode": PER_WORKER})
        return [point(1, [r], t, **s) for r, t, s in zip((100, 500), times, sizes, strict=True)]

    assert recommend(arm((), ()))[0].values["envs"] == 64
    assert recommend(arm([21], [20]))[0].values["envs"] == 64
    assert recommend(arm([40], [20]))[0].values["envs"] == 8


def test_one_worker_is_not_advised_together_with_more():
    """The bottleneck is the environment, whose usual remedy is to add workers."""
    scaling = ScalingResults("any", [point(1, [100]), point(2, [101])], None)
    advice, fact = conclusions(scaling)
    assert advice.startswith("Use --workers 1 --cpus-per-worker 1 --envs 64. ")
    assert fact == "The bottleneck is the environment, which fills 80% of the time at that count."


@pytest.mark.parametrize(
    ("cores", "load", "busy"), [(2, 0.22, False), (2, 0.9, True), (64, 3, False)]
)
def test_a_busy_machine_is_warned_of(cores, load, busy):
    only = point(1, rates=())
    only.speed_runs = [speed_run(1, other_cores=each) for each in (0.0, load, 0.01)]
    warnings = list(cautions(ScalingResults("any", [only], None, cores=cores)))
    assert len(warnings) == busy
    assert all("up to 0.9 of its 2 cores, and disturbed 1 of 3 runs" in text for text in warnings)


def test_a_count_is_predicted_without_its_own_runs():
    """Four workers would give 500 steps/s. Neither series' runs at that count may leak in."""
    points = [point(1), point(2), point(4, [250]), point(4, [10], mode=PER_WORKER, envs=32)]
    checked = forecast(ScalingResults("any", points, None, cores=8), points[2])
    assert checked.here.rate == pytest.approx(500)
    assert checked.error == pytest.approx(1)


def test_counts_above_the_cores_are_predicted_here_and_with_more_machines():
    scaling = ScalingResults("any", [point(1), point(2)], None, cores=2, bandwidth=1e7)
    _, here, with_cores = forecast(scaling, point(8, rates=(), flag="above the cores"))
    assert here == (pytest.approx(1000 / (1 + 4 / 2)), "the cores")
    # Four nodes each get the weights: 9,000 + 4 x 1,000 bytes take 1.3 ms.
    assert with_cores == (pytest.approx(1000 / (1 + 4 / 8 + 1.3)), "the link")


def test_a_count_that_the_cluster_cannot_hold_is_predicted():
    scaling = ScalingResults("any", [point(1), point(2)], None, cores=8, on_cluster=True)
    _, here, with_cores = forecast(scaling, point(8, rates=(), fits=False, flag="too many"))
    assert here is None
    assert with_cores.rate == pytest.approx(1000 / (1 + 4 / 8 + 0.008))


@pytest.fixture
def pretend(monkeypatch, out):
    """Runs the command with `outcome(order)` in place of each run. Returns the orders."""

    def run(outcome, workers="1,2", options=(), **values):
        orders = []

        def measure(planned, *_):
            for order in planned:
                orders.append(order)
                yield order, outcome(order)

        def ceilings(self, scaling, *_):
            scaling.ceilings = {point.workers: 1000 for point in scaling.points}

        monkeypatch.setattr(scale, "measure", measure)
        monkeypatch.setattr(scale.Scale, "_measure_ceilings", ceilings)
        request = Request.parse({"env": "CartPole-v1", "device": "cpu", "out": out} | values)
        return scale.Scale(request, workers, [], **dict(options)).run(Interrupts()), orders

    return run


def test_many_environments_are_evaluated_only_on_the_way_to_a_score(pretend):
    def outcome(order):
        return score_run(10) if order.to_score else speed_run(order.values["workers"], 100)

    _, orders = pretend(outcome, envs=256, target_score=7)
    assert {(o.to_score, o.values["eval_share"]) for o in orders} == {(False, None), (True, 0.2)}


def test_repeats_are_interleaved_and_reported_with_their_spread(pretend, out, capsys):
    def outcome(order):
        workers, repeat = order.values["workers"], order.values["seed"] - 5
        if order.to_score:
            return score_run({1: (40, None, None), 2: (30, 20, None)}[workers][repeat])
        return speed_run(workers, workers * (100, 130, 110)[repeat], other_cores=1e3)

    settings = {"envs": 8, "seed": 5, "target_score": 7, "steps": 9000, "seconds": 2}
    failures, orders = pretend(outcome, options={"cutoff": 50}, **settings)
    assert failures == 0
    sizes = [(1, 8), (2, 8), (1, 4)]
    expected = [(*size, seed) for seed in (5, 6, 7) for size in sizes[:: -1 if seed == 6 else 1]]
    seen = [tuple(o.values[name] for name in ("workers", "envs", "seed")) for o in orders]
    assert seen == expected * 2
    limits = [(o.steady_seconds, o.values["seconds"], o.values["steps"]) for o in orders]
    assert limits == [(2, None, 10**15)] * 9 + [(float("inf"), 50, 9000)] * 9

    table = pd.read_csv(out / "results.csv").fillna(0)
    assert table["recommended"].tolist() == [False, True, False, False]
    for name, expected in (
        ("steps_per_second", [[110, 100, 130], [220, 200, 260]]),
        ("seconds_to_target", [[0, 40, 0], [30, 20, 0]]),
        ("steps_to_target", [[0, 4000, 0], [3000, 2000, 0]]),
    ):
        assert table[[name, f"{name}_min", f"{name}_max"]].to_numpy().tolist() == expected * 2
    assert len(pd.read_csv(out / "runs.csv")) == 18
    for text in (capsys.readouterr().out, (out / "report.html").read_text()):
        assert text.count("Use --workers") == text.count("Use --workers 2 ") == 1
        for part in ("220 (200 to 260)", "30 (20 to not reached)", "50 s or 9,000 steps", "busy"):
            assert part in text


def test_each_point_has_the_settings_of_train_and_enough_environments(pretend):
    _, orders = pretend(
        lambda order: speed_run(order.values["workers"]),
        "3,24",
        {"repeats": "1"},
        cpus_per_worker=2,
    )
    assert [order.values["envs"] for order in orders] == [192, 192, 24]
    for order in orders:
        request = Request.parse({"env": "CartPole-v1", "envs": order.values["envs"]})
        usual = settings_for(request, task_for(request), "cpu")
        for name in ("rollout", "batch", "minibatch", "lr"):
            assert order.values[name] == getattr(usual, name)


def test_a_failed_run_and_an_interruption_keep_the_other_runs(pretend, out, capsys):
    def outcome(order):
        if order.values["workers"] == 3:
            raise KeyboardInterrupt
        return speed_run(1) if order.values["workers"] == 1 else Measurement(0, error="No.\nMore")

    with pytest.raises(KeyboardInterrupt):
        pretend(outcome, "1,2,3", envs=6)
    statuses = pd.read_csv(out / "results.csv")["status"].tolist()
    assert statuses == ["finished", "failed", "not run"] + ["not run"] * 3
    printed = capsys.readouterr().out
    assert "workers=2, envs=6: 1 of 1 runs failed. No.\n" in printed
    assert "their spread is unknown" in printed


def test_a_report_is_written_when_every_run_fails(pretend, out):
    failures, orders = pretend(lambda _: Measurement(0, error="No."), "2", target_score=7)
    assert failures == len(orders) == 6
    assert "6 of 6 runs failed" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": "0"}, "repeats"),
        ({"cutoff": 5}, "needs --target-score"),
        ({"cutoff": float("nan")}, "positive number of seconds"),
        ({"predict": "8,x"}, "predict"),
        ({"predict": "100000"}, "Cannot predict 100000 workers"),
    ],
)
def test_bad_flags_are_refused_before_any_run(pretend, options, message):
    with pytest.raises(RefusedError, match=message):
        pretend(pytest.fail, options=options)
