import pandas as pd
import pytest

from gmac_dist.experiments.scaling import TOTAL, Point, Scaling
from gmac_dist.machine import usable_cores
from tests.support import ROOT, gmac


def test_scale_names_a_slow_environment_and_a_slow_learner(out):
    """Each step sleeps 2 ms. With 200 epochs of small minibatches, learning takes far longer."""
    result = gmac(
        *("scale", "tests.toys:SlowToy-v0", "--workers", 2, "--envs", 4, "--rollout", 16),
        *("--minibatch", 16, "--vary", "epochs=1,200", "--seconds", 1, "--out", out),
        cwd=ROOT,
    )
    assert result.returncode == 0, result.stderr
    assert "epochs=1: The bottleneck is the environment" in result.stdout
    assert "epochs=200: The bottleneck is the learner" in result.stdout
    table = pd.read_csv(out / "results.csv")
    assert (table["steps_per_second"] < 1000).all()
    assert table["ceiling"].between(1, 1000).all()
    assert table["above_cores"].tolist() == [usable_cores() < 2] * 4
    assert "Prediction, not a measurement" in (out / "report.html").read_text()


def point(workers, flag=""):
    """Sync, with a learner that takes 1 ms per step and workers that take 4 ms."""
    sampling = 4 / workers
    breakdown = {
        "learner": {"learning": 1, "waiting": sampling},
        "workers": {"emulation": 4, "waiting": workers},
    }
    values = {
        "workers": workers,
        "schedule": "sync",
        "send": "rollouts",
        "envs": 8,
        "cpus_per_worker": 1,
    }
    summary = {
        "steps_per_second": 1000 / (1 + sampling),
        "time_breakdown": breakdown,
        "bytes_per_step": {"payload": 9000, "weights": 1000},
    }
    return Point({}, TOTAL, values, flag=flag, summary=summary)


def test_the_figures_of_a_hand_computed_case():
    points = [point(1), point(2), point(64, flag="above the cores")]
    scaling = Scaling("any", points, 4, {1: 300, 2: 570, 64: 570}, bandwidth=5e7)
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
    advice, _, prediction = scaling.conclusions()
    assert advice.startswith("Use --workers 2 ")
    assert "learner saturates at about 4.0 workers and 1,000 steps/s" in prediction
    assert "0.4 Gbit/s, saturates at about 20.0 workers" in prediction
