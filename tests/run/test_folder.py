import errno
import json
import re
import resource
import socket

import pandas as pd
import pytest
from safetensors.numpy import save_file

import gmac_dist
from gmac_dist import RefusedError, TrainingError
from gmac_dist.cli import main
from gmac_dist.config import Settings
from gmac_dist.run.report import render_report
from tests.support import assert_consistent, read_events, saved


def newest(run):
    return max((run / "checkpoints").iterdir())


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-100] ^= 1
    file.write_bytes(content)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


DAMAGE = {
    "is damaged.*Move it away": lambda run: newest(run).write_bytes(newest(run).read_bytes()[:999]),
    "checksum": lambda run: flip_a_bit(newest(run)),
    "format 99": lambda run: save_file({}, newest(run), {"format": "99"}),
    "holds no checkpoint": lambda run: (run / "checkpoints").rename(run / "elsewhere"),
    "no config.yaml": lambda run: (run / "config.yaml").unlink(),
    "config.yaml is damaged: it lacks": lambda run: (run / "config.yaml").write_text("lr: 1"),
    "config.yaml is damaged: gamma": lambda run: edit(run / "config.yaml", "0.99", "9"),
    "does not fit": lambda run: edit(run / "config.yaml", "critic: gmac", "critic: scalar"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_and_nothing_more_is_lost(stored_run, message):
    DAMAGE[message](stored_run)
    before = {file: file.read_bytes() for file in stored_run.rglob("*") if file.is_file()}
    with pytest.raises(RefusedError, match=message):
        gmac_dist.resume(stored_run, steps=10_000)
    assert {file: file.read_bytes() for file in before} == before


def test_the_previous_checkpoint_serves_once_a_damaged_one_is_moved_away(stored_run):
    newest(stored_run).unlink()
    assert gmac_dist.resume(stored_run, workers=0).summary["steps"] == 4096
    assert_consistent(stored_run)


def test_a_full_disk_leaves_the_last_checkpoint_whole(stored_run):
    """A limit on file size makes writes fail part-way, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (newest(stored_run).stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(TrainingError, match="checkpoint at step 4,096 is intact"):
            gmac_dist.resume(stored_run, workers=0, steps=8192, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved(stored_run).state["steps"] == 4096
    assert len(list((stored_run / "checkpoints").glob("*step*"))) == 2
    assert gmac_dist.resume(stored_run, workers=0).summary["steps"] == 8192
    assert_consistent(stored_run)


def test_no_file_holds_an_absolute_path(_short_run):
    for file in filter(lambda path: path.is_file(), _short_run.rglob("*")):
        assert str(_short_run.parent).encode() not in file.read_bytes()


def test_tensorboard_events_repeat_the_metrics(stored_run):
    gmac_dist.resume(stored_run, workers=0, steps=6000)
    events = read_events(next(stored_run.glob("*tfevents*")).read_bytes())
    metrics = pd.read_csv(stored_run / "metrics.csv")
    logged = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "entropy"}
    assert logged == pytest.approx(dict(zip(metrics["steps"], metrics["entropy"], strict=True)))


def test_the_report_is_self_contained_and_keeps_names_as_text(stored_run):
    summary = json.loads((stored_run / "summary.json").read_text())
    page = render_report(stored_run, Settings(env="<script>$x^$</script>"), summary)
    assert "&lt;script&gt;$x^$" in page
    assert "<script" not in page
    assert 'src="' not in page
    assert page.count("<svg") == 3


def test_a_start_that_was_cut_short_does_not_block_its_folder(stored_run):
    for name in ("config.yaml", "summary.json", "report.html"):
        (stored_run / name).unlink()
    with pytest.raises(RefusedError, match="not an empty folder"):
        gmac_dist.train("CartPole-v1", out=stored_run)  # It still holds a trained checkpoint.
    newest(stored_run).unlink()
    gmac_dist.train("CartPole-v1", workers=0, steps=1, out=stored_run)
    assert_consistent(stored_run)


def test_a_restarted_job_carries_on_only_its_own_run(stored_run):
    same = {"workers": 0, "out": stored_run, "resume": True}
    assert gmac_dist.train("CartPole-v1", steps=6144, **same).summary["resumes"] == 1
    with pytest.raises(RefusedError, match=r"another run: its lr is 0\.001, not 0\.5"):
        gmac_dist.train("CartPole-v1", steps=9999, lr=0.5, **same)


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("train CartPole-v1", "gs://bucket/run"),
        ("compare CartPole-v1", "s3://bucket/run"),
        ("scale CartPole-v1", "s3://bucket/run"),
        ("study tabular", "s3://bucket/run"),
        ("report .", "s3://bucket/run"),
    ],
)
def test_a_url_is_not_taken_for_a_folder(tmp_path, monkeypatch, capsys, command, url):
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), "--out", url]) == 2
    assert f"{url} is a URL" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_ray_jobs_run_outlives_its_working_folder(tmp_path, monkeypatch, capsys):
    (copy := tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1").mkdir(
        parents=True
    )
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run = gmac_dist.train("CartPole-v1", workers=0, steps=1, out="runs/pole")
    assert run.path == tmp_path / "home/runs/pole"
    assert f"Writing to {run.path}" in capsys.readouterr().out
    assert gmac_dist.resume("runs/pole", workers=0, steps=2049).path == run.path
    assert not list(copy.iterdir())


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_run_trains_and_still_keeps_others_out(out, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, "no locks")

    def intrude(row):
        with pytest.raises(RefusedError, match="in use"):
            gmac_dist.resume(out)

    monkeypatch.setattr("fcntl.flock", no_locks)
    gmac_dist.train("CartPole-v1", workers=0, steps=1, callback=intrude, out=out)
    (out / ".lock-owner").write_text(f"{socket.gethostname()} {2**22 + 1}")  # It was killed.
    assert gmac_dist.resume(out, workers=0, steps=2049).summary["steps"] == 4096


@pytest.mark.parametrize(
    "command",
    [
        "resume RUN --steps 9k",
        "export RUN",
        "report RUN --out NEW --episodes 1",
        "inspect RUN --steps 2 --states 0",
        "compare CartPole-v1 --out NEW",
    ],
)
def test_a_full_disk_is_one_line_in_every_command(stored_run, monkeypatch, capsys, command):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("gmac_dist.run.files.flush_to_disk", full)
    words = command.replace("RUN", str(stored_run)).replace("NEW", f"{stored_run}-new").split()
    assert main(words) in (1, 2)
    assert re.fullmatch(
        "Error: Cannot write .*No space left on device.*", capsys.readouterr().err.splitlines()[-1]
    )
    assert gmac_dist.load(stored_run).settings.steps == 4096
