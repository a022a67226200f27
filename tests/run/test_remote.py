"""Runs in a bucket, on a stand-in whose faults can be timed. tests/clusters has a real server."""

import re
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import gmac_dist
from gmac_dist import RefusedError, Run, TrainingError
from gmac_dist.cli import main
from gmac_dist.run import lease, uploads
from gmac_dist.run.bucket import Bucket, BucketError, MissingObjectError
from gmac_dist.run.location import run_folder
from tests.support import assert_consistent, saved, wait_until

URL = "s3://bucket/run"
QUICK = {"workers": 0, "quiet": True, "checkpoint_seconds": 0.01}


class Server:
    def __init__(self):
        self.objects, self.times, self.history = {}, {}, []
        self.down, self.ahead, self.before_read = False, 0.0, lambda name: None
        self.flowing = threading.Event()
        self.flowing.set()

    def listing(self):
        if self.down:
            raise BucketError("The server is down.")
        return {name: self.times.get(name, 0.0) for name in self.objects.copy()}

    def read(self, name):
        self.before_read(name)
        if name not in self.objects:
            raise MissingObjectError(name)
        return self.objects[name]

    def write(self, name, content):
        self.listing()
        if not name.startswith("."):
            self.flowing.wait()
            self.history.append((name, content))
        self.times[name], self.objects[name] = time.time() + self.ahead, content

    def delete(self, name):
        self.listing()
        if not name.startswith("."):
            self.history.append((name, None))
        self.objects.pop(name, None)

    def hold(self, folder):
        files = (file for file in folder.rglob("*") if file.is_file())
        self.objects |= {str(file.relative_to(folder)): file.read_bytes() for file in files}


def unpack(objects, folder):
    (folder / "checkpoints").mkdir(parents=True)
    for name, content in objects.items():
        if content is not None:
            (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def server(monkeypatch, scratch):
    server = Server()
    for name in ("listing", "read", "write", "delete"):
        monkeypatch.setattr(Bucket, name, getattr(server, name))
    monkeypatch.setattr(uploads, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr("gmac_dist.run.session._LOG_SECONDS", 0.05)
    return server


def test_a_kill_after_any_request_leaves_a_whole_run_or_a_free_prefix(server, tmp_path, scratch):
    gmac_dist.train("CartPole-v1", steps=4096, out=URL, **QUICK)
    run = gmac_dist.resume(URL, steps=8192, **QUICK)
    assert run == Run.open(URL)
    assert (run.path, run.metrics["steps"].iloc[-1]) == (URL, 8192)
    assert not list(scratch.glob("gmac-*"))
    assert sum(name.startswith("checkpoints/step") for name in server.objects) == 2
    weights = [entry for entry in server.history if entry[0].startswith("checkpoints/step")]
    assert len(set(weights)) == len(weights), "an unchanged checkpoint was sent again"

    steps = 0
    for count in range(len(server.history) + 1):
        objects = dict(server.history[:count])
        if "config.yaml" not in objects:
            server.objects = objects | {".lock": b""}
            run_folder(URL).require_unused()
            continue
        folder = run_folder(unpack(objects, tmp_path / str(count)))
        state = saved(folder.path).state
        assert steps <= state["steps"] <= int(folder.read_settings()["steps"])
        steps = state["steps"]
        assert Run.open(folder.path).summary or not objects.get("summary.json")
        if steps:
            folder.logs.cut_back(steps, state["updates"], ())
            assert_consistent(folder.path)
    assert steps == 8192


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_training_goes_on_through_an_outage(server, out, fault):
    rows = []

    def disturb(row):
        rows.append(row)
        if fault == "refuses":
            server.down = len(rows) < 4
        else:
            (server.flowing.clear if len(rows) < 4 else server.flowing.set)()
        return len(rows) == 4

    gmac_dist.train("CartPole-v1", out=URL, callback=disturb, **QUICK)
    assert_consistent(unpack(server.objects, out))
    assert saved(out).state["steps"] == rows[-1]["steps"]


def test_a_failed_last_upload_names_the_copy_that_it_keeps(server, stored_run, monkeypatch):
    server.hold(stored_run)
    monkeypatch.setattr(uploads, "_PATIENCE_SECONDS", 0.2)
    with pytest.raises(TrainingError, match="The server is down") as failure:
        gmac_dist.resume(URL, steps=6144, callback=lambda _: setattr(server, "down", True), **QUICK)
    kept = Path(str(failure.value).split()[-1])
    assert Run.open(kept).summary["steps"] == 6144
    assert_consistent(kept)


def test_a_driver_that_was_replaced_stops_and_writes_no_more(server, stored_run, caplog):
    server.hold(stored_run)
    seen = []
    with ExitStack() as successor:

        def take_over(row):
            if not seen:
                server.ahead = 100.0
                successor.enter_context(run_folder(URL).locked())
                seen.append(len(server.history))

        with pytest.raises(TrainingError, match=f"{URL} has another writer"):
            gmac_dist.resume(URL, steps=10**6, callback=take_over, **QUICK)
    assert seen == [len(server.history)]
    assert_consistent(Path(re.search(r"local run folder (\S+)", caplog.text)[1]))


def test_of_drivers_that_start_together_one_gets_the_lease(server, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.1)
    together, holders, refused = threading.Barrier(4), [], []

    def start():
        mine = lease.Lease(Bucket(Path(URL)))
        together.wait()
        try:
            mine.acquire()
            holders.append(mine)
        except RefusedError as error:
            refused.append(str(error))

    def slow_write(_, name, content):
        time.sleep(0.02)
        server.write(name, content)
        time.sleep(0.02)

    monkeypatch.setattr(Bucket, "write", slow_write)
    for _ in range(4):
        threading.Thread(target=start, daemon=True).start()
    wait_until(lambda: len(holders + refused) == 4)
    holders[0].confirm()
    holders[0].release()
    assert refused == 3 * [f"{URL} is in use by another process."]


def test_only_a_runs_own_names_are_fetched(server, stored_run, tmp_path):
    server.hold(stored_run)
    strange = ["../../out", f"{tmp_path}/out", "checkpoints/step-1/../../../../out", "gymnasium.py"]
    server.objects |= dict.fromkeys(strange, b"")
    with (folder := run_folder(URL)).locked():
        assert folder.config_file.exists()
        assert not [*tmp_path.rglob("out"), *tmp_path.rglob("*.py")]
    assert server.objects.keys() >= set(strange)


def test_a_reader_follows_a_live_run_that_deletes_its_checkpoint(server, stored_run):
    server.hold(stored_run)

    def move_on(name):
        if name.endswith("4096.safetensors"):
            server.objects[name.replace("4096", "5000")] = server.objects.pop(name)

    server.before_read = move_on
    with (folder := run_folder(URL)).fetched("*"):
        assert folder.read_checkpoint().snapshot.state["steps"] == 4096


def test_refusals_name_the_url(server, stored_run):
    with pytest.raises(RefusedError, match=f"no run at {URL}"):
        gmac_dist.resume(URL)
    server.objects["metrics.csv"] = b"someone's own"
    with pytest.raises(RefusedError, match=f"{URL} exists and is not"):
        gmac_dist.train("CartPole-v1", out=URL, **QUICK)
    server.hold(stored_run)
    with pytest.raises(RefusedError, match=f"{URL} already holds a run"):
        gmac_dist.train("CartPole-v1", out=URL, **QUICK)
    server.objects["checkpoints/step-000000009999.safetensors"] = b"torn"
    with pytest.raises(RefusedError, match=f"checkpoint {URL}/checkpoints/step-0+9999"):
        gmac_dist.load(URL)
    assert not server.history


def test_the_other_commands_take_a_url(server, capsys, scratch):
    few = ["--workers", "0", "--steps", "1", "--simulations", "2"]
    assert main(["selfplay", "tic_tac_toe", *few, "--out", URL]) == 0
    assert gmac_dist.load_agent(URL).settings.simulations == 2
    server.objects.clear()
    run = gmac_dist.train("CartPole-v1", steps=1, out=URL, **QUICK)
    assert gmac_dist.export(run.path) == f"{URL}/policy.onnx"
    assert main(["inspect", URL, "--steps", "3", "--states", "0"]) == 0
    assert f"Page: {URL}/inspection.html" in capsys.readouterr().out
    assert all(server.objects[name] for name in ("policy.onnx", "inspection.mp4"))
    assert not list(scratch.glob("gmac-*"))


@pytest.mark.parametrize(
    "url", ["s3://key:hush/hush@bucket/run", "s3://bucket/run?secret_key=hush", "s3://"]
)
@pytest.mark.parametrize("command", ["train CartPole-v1 --out", "eval", "study tabular --out"])
def test_a_secret_in_a_url_is_refused_and_not_repeated(server, capsys, command, url):
    assert main([*command.split(), url]) == 2
    assert "hush" not in (error := capsys.readouterr().err)
    assert "URL" in error


def test_credentials_that_a_server_quotes_are_not_repeated(monkeypatch):
    class Quoting:
        def get_file_info(self, selector):
            raise OSError("AWS Error INVALID_ACCESS_KEY_ID: no such key as hush")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hush")
    monkeypatch.setattr(Bucket, "_s3", Quoting())
    with pytest.raises(RefusedError, match=r"no such key as \*\*\*\. Check the AWS credentials"):
        Run.open(URL)


def test_a_killed_drivers_copy_is_removed_unless_it_got_further(server, stored_run, caplog):
    server.hold(stored_run)
    copies = {steps: run_folder(URL).path for steps in (4096, 5000)}
    for steps, path in copies.items():
        unpack({".in-use": b"", f"checkpoints/step-{steps}.safetensors": b""}, path)
    with (reader := run_folder(URL)).fetched("*"), run_folder(URL).locked():
        assert reader.path.exists()
    assert [path.exists() for path in copies.values()] == [False, True]
    assert str(copies[5000]) in caplog.text


def test_a_replacement_waits_out_a_dead_lease_and_does_not_count_the_time(
    server, stored_run, monkeypatch
):
    server.hold(stored_run)
    monkeypatch.setattr(lease, "_STALE_SECONDS", 3)
    server.write(".lock-dead", b"")
    began = time.monotonic()
    after = gmac_dist.resume(URL, steps=10**6, callback=lambda _: True, **QUICK).summary["seconds"]
    assert ".lock-dead" not in server.objects
    assert after - Run.open(stored_run).summary["seconds"] < time.monotonic() - began - 2.9
