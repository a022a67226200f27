from gmac_dist.analysis.experiments.time_left import TimeLeft
from gmac_dist.analysis.experiments.trial import Trial


def test_the_estimate_comes_once_every_running_trial_has_a_pace(tmp_path):
    limits = {"steps": 50_000_000, "seconds": None, "target_score": None}
    first, second, *waiting = (Trial("", str(tmp_path / str(n)), limits) for n in range(228))
    time_left = TimeLeft()
    for trial in (first, second):
        assert time_left.announcement([first, second], waiting) is None
        (folder := tmp_path / trial.folder).mkdir()
        rows = "1000,11,\n2000,12,500\n3000,13,1000\n4000,14,1000\n5000,15,1"
        (folder / "metrics.csv").write_text(f"steps,seconds,steps_per_second\n{rows}")
    # 228 runs of 50,000 s, two at a time.
    assert time_left.announcement([first, second], waiting) == (
        "At 1,000 steps/s a run and 2 at a time, training has about 66 days to go."
    )
    assert time_left.announcement([first, second], waiting) is None
