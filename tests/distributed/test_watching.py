"""A run that is going on can be watched."""

import json
import os
import signal

import pytest
import ray

import gmac_dist
from gmac_dist.cli import main
from gmac_dist.run.status import read_status
from tests.toys import Toy

CHATTY = {"env_kwargs": {"chatty": True}, "envs": 4, "rollout": 8}


def test_status_shows_each_workers_health_and_the_report_is_current(out, tmp_path, capsys):
    seen = {}

    def watch(row):
        workers = read_status(out).get("worker_placement")
        if not workers or not all(worker["steps_per_second"] for worker in workers):
            return False
        if not seen:
            seen.update(workers=workers, names=ray.util.list_named_actors())
            os.kill(workers[1]["pid"], signal.SIGKILL)
        if not (workers[1]["restarts"] and (out / "report.html").exists()):
            return False
        assert "had not finished" in (out / "report.html").read_text()
        assert main(["report", str(out), "--out", str(tmp_path / "report")]) == 0
        return main(["status", str(out)]) == 0

    machine = {"workers": 2, "straggler_delay": 0.05, "checkpoint_seconds": 1, "seconds": 120}
    gmac_dist.train("CartPole-v1", algo="a3c", callback=watch, quiet=True, out=out, **machine)
    slow, fast = seen["workers"]
    assert 0 < 2 * slow["steps_per_second"] < fast["steps_per_second"]
    assert slow["staleness"] > 1 > fast["staleness"]
    roles = {name.rpartition("-")[0] for name in seen["names"]}
    assert roles == {"gmac-learner", "gmac-worker-0", "gmac-worker-1"}
    printed = capsys.readouterr().out
    assert "CartPole-v1: running" in printed and "are only drawn" in printed
    assert [line.split()[-1] for line in printed.splitlines()[-3:]] == ["restarts", "0", "1"]
    assert (tmp_path / "report/figures/scores.pdf").exists()
    assert "Stopped by callback" in (out / "report.html").read_text()
    assert read_status(out)["state"] == "finished"


def test_a_killed_run_is_not_shown_as_running(stored_run, capsys):
    summary = json.loads((stored_run / "summary.json").read_text())
    (stored_run / "summary.json").unlink()
    (stored_run / "status.json").write_text(json.dumps(summary | {"written_at": 0, "interval": 2}))
    assert main(["status", str(stored_run)]) == 0
    assert "no news for" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:a warning")
@pytest.mark.parametrize("method", [{"workers": 2}, {"workers": 2, "algo": "a3c"}], ids=str)
def test_what_environments_print_reaches_the_run_folder(out, method):
    gmac_dist.train("tests.lab_envs:Reporting", steps=320, out=out, **CHATTY | method)
    text = (out / "output.log").read_text()
    for expected in ("[envs 2-3] from Python", "UserWarning: a warning", "from compiled code"):
        assert expected in text


@pytest.mark.parametrize("workers", [0, 1])
def test_last_words_are_kept_and_a_quiet_run_has_no_output(tmp_path, workers):
    class Failing(Toy):
        def pay(self, action):
            if self.t == 2:
                print("last words")
                raise gmac_dist.TrainingError("It broke.")
            return 0

    with pytest.raises(gmac_dist.TrainingError):
        gmac_dist.train(Failing, workers=workers, out=tmp_path / "failed")
    assert "last words" in (tmp_path / "failed/output.log").read_text()
    run = gmac_dist.train(Toy, workers=workers, steps=1, out=tmp_path / "quiet")
    assert not (run.path / "output.log").exists()
