"""Logs that people have opened and saved again, and logs that someone is watching."""

import io

import pandas as pd
import pytest

import gmac_dist
from gmac_dist.cli import main
from tests.support import assert_consistent, read_events

LOGS = ("metrics.csv", "episodes.csv", "staleness.csv")


def exported(**options):
    return lambda text: pd.read_csv(io.StringIO(text)).to_csv(**{"index": False} | options)


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: f"\ufeff{text}",
    "semicolons and decimal commas": exported(sep=";", decimal=","),
    "tabs": exported(sep="\t"),
    "all quoted": exported(quoting=1),
    "an index column": exported(index=True),
    "no last newline": str.rstrip,
    "a title and empty rows": lambda text: f"My run,,\n\n{text},,,\n\n",
    "a row that a crash cut short": lambda text: f"{text}1",
    "sorted": lambda text: "\n".join([text.split()[0], *reversed(text.split()[1:])]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_that_was_saved_again_loses_no_row(stored_run, form):
    before = {name: pd.read_csv(stored_run / name) for name in LOGS}
    for name in LOGS:
        (stored_run / name).write_bytes(SAVED_AS[form]((stored_run / name).read_text()).encode())
    assert len(gmac_dist.Run.open(stored_run).episodes) == len(before["episodes.csv"])
    gmac_dist.resume(stored_run, workers=0, steps=6000)
    assert_consistent(stored_run)
    for name, old in before.items():
        kept = pd.read_csv(stored_run / name).iloc[: len(old)]
        pd.testing.assert_frame_equal(
            *(t.sort_values(list(t)).reset_index(drop=True) for t in (kept, old)), check_dtype=False
        )


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\x00P", b"my,own\nnotes,here\n"])
def test_a_lost_log_blocks_neither_a_report_nor_resuming(stored_run, tmp_path, capsys, content):
    for name in LOGS:
        (stored_run / name).unlink()
        if content is not None:
            (stored_run / name).write_bytes(content)
    assert main(["report", str(stored_run), "--out", str(tmp_path / "report"), "--episodes=2"]) == 0
    assert "lack rows of episodes.csv" in capsys.readouterr().out
    run = gmac_dist.resume(stored_run, workers=0, steps=6000)
    assert run.metrics["steps"].tolist() == [6144]
    assert [file.read_bytes() for file in stored_run.glob("*.saved-*")] == [content] * 3 * bool(
        content
    )


def test_going_back_leaves_tensorboards_file_whole_and_tells_it_what_to_forget(stored_run):
    file = stored_run / "events.out.tfevents.0"
    seen = file.read_bytes()
    file.write_bytes(seen + seen[:20])  # As a crash would leave it.
    max((stored_run / "checkpoints").glob("step-*")).unlink()
    gmac_dist.resume(stored_run, workers=0, steps=2048)
    assert file.read_bytes().startswith(seen)
    later = read_events(file.read_bytes()[len(seen) :])
    assert [(e.step, e.session_log.status) for e in later] == [(1, 1), (1, 1), (2048, 0)]
