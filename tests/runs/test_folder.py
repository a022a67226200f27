import json
import resource
import struct

import pandas as pd
import pytest
from safetensors.numpy import save_file
from tensorboardX.proto.event_pb2 import Event

import gmac_dist
from gmac_dist import RefusedError, TrainingError
from gmac_dist.config import Settings
from gmac_dist.runs.report import render_report
from tests.support import assert_consistent, saved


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
    "episodes.csv is missing, or shorter": lambda run: (run / "episodes.csv").write_text(""),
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
    content, events = next(stored_run.glob("*tfevents*")).read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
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
