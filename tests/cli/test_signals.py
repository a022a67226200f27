import json
import os
import signal
import subprocess

import psutil
import pytest

import gmac_dist
from gmac_dist.run.folder import RunFolder
from tests.support import GMAC, alive, assert_consistent, logged_steps, running, saved, wait_until

STATUS = {signal.SIGINT: 130, signal.SIGTERM: 143}


def signal_group_and_wait(process, number):
    family = process.children(recursive=True)
    os.killpg(process.pid, number)
    assert process.wait(30) == STATUS[number]
    wait_until(lambda: not any(map(alive, family)), seconds=5)


def test_each_signal_saves_its_own_run_and_leaves_the_other_going(tmp_path):
    runs = {number: tmp_path / number.name for number in STATUS}
    first, second = (
        running(
            "train", "CartPole-v1", "--steps", "1B", "--workers", 1, "--out", run, log=f"{run}.log"
        )
        for run in runs.values()
    )
    with first as one, second as other:
        wait_until(lambda: all(map(logged_steps, runs.values())))
        for process, (number, run) in zip((one, other), runs.items(), strict=True):
            seen = logged_steps(run)
            wait_until(lambda run=run, seen=seen: logged_steps(run) > seen)
            signal_group_and_wait(process, number)
            assert saved(run).state["steps"] > seen
            assert_consistent(run)
            assert "Traceback" not in run.with_suffix(".log").read_text()
    reasons = [
        json.loads((run / "summary.json").read_text())["stopped_by"] for run in runs.values()
    ]
    assert reasons == ["interrupt", "sigterm"]


@pytest.mark.parametrize(("number", "processes"), [(signal.SIGTERM, 1), (signal.SIGINT, 6)])
def test_a_signal_during_start_up(out, number, processes):
    with running("train", "Pong", "--out", out, log=f"{out}.log") as process:
        wait_until(lambda: out.exists() and len(process.children(recursive=True)) >= processes)
        signal_group_and_wait(process, number)
    assert gmac_dist.load(out).settings.env == "Pong"
    assert "Traceback" not in out.with_suffix(".log").read_text()


def test_a_signal_during_a_save_lets_it_finish(out, monkeypatch):
    write, handler = RunFolder.write_checkpoint, signal.getsignal(signal.SIGINT)

    def interrupted_write(folder, checkpoint):
        if checkpoint.snapshot.state["steps"]:
            psutil.Process().send_signal(signal.SIGINT)
        write(folder, checkpoint)

    monkeypatch.setattr(RunFolder, "write_checkpoint", interrupted_write)
    with pytest.raises(KeyboardInterrupt):
        gmac_dist.train("CartPole-v1", workers=0, checkpoint_seconds=0.1, out=out)
    assert_consistent(out)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_lost_terminal_saves_the_run(out):
    master, terminal = os.openpty()
    command = [GMAC, "train", "CartPole-v1", "--steps", "1B", "--workers", "1", "--out", out]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        seen = wait_until(lambda: logged_steps(out))
        os.close(master)
        process.send_signal(signal.SIGHUP)
    os.close(terminal)
    assert process.returncode == 129
    assert gmac_dist.Run.open(out).summary["steps"] == saved(out).state["steps"] >= seen


@pytest.mark.parametrize("ending", ["2>&1 | head -1", ">&- 2>&-", ">/dev/full"])
def test_a_run_goes_on_without_its_output(out, ending):
    command = (
        f"set -o pipefail; {GMAC} train CartPole-v1 --steps 9k --workers 0 --out {out} {ending}"
    )
    assert subprocess.run(["bash", "-c", command]).returncode == 0
    assert gmac_dist.Run.open(out).summary["stopped_by"] == "steps"
    assert_consistent(out)
