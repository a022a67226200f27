"""Runs on a real S3 server, SeaweedFS. It and its clients share a network with no route out."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.clusters.hosts import needs
from tests.support import ROOT, assert_consistent, saved, wait_until

WEED = shutil.which("weed") or shutil.which("weed", path=ROOT / ".venv/servers/bin")
# Two servers at once would share their sockets in /tmp.
pytestmark = [needs(WEED or "weed", "nsenter"), pytest.mark.xdist_group("s3")]

AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "key-of-the-tests",
    "AWS_SECRET_ACCESS_KEY": "secret-of-the-tests",
}
S3 = """
import os, sys, time
from pyarrow import fs
s3 = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
"""
# The server takes small objects well before it has a volume for larger ones.
MAKE_BUCKET = f"""{S3}
while True:
    try:
        s3.create_dir("runs")
        with s3.open_output_stream("runs/ready") as file:
            file.write(bytes(100_000))
        break
    except OSError:
        time.sleep(0.2)
"""
GMAC = """
import sys
from gmac_dist.cli import main
from gmac_dist.run import lease
lease._RENEW_SECONDS, lease._STALE_SECONDS = 1, 8
sys.exit(main())
"""


class Machine:
    """A home, a current folder and a temporary folder of its own, on the server's network."""

    def __init__(self, server, folder):
        self.folder, self.scratch = folder, folder / "tmp"
        self.scratch.mkdir(parents=True)
        self.enter = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]
        self._options = {"cwd": folder, "env": environment(folder) | {"TMPDIR": str(self.scratch)}}

    def python(self, code, *arguments):
        command = [*self.enter, sys.executable, "-c", code, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200, **self._options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def gmac(self, *arguments):
        command = [*self.enter, sys.executable, "-uc", GMAC, *arguments]
        with killed_at_last(command, self.folder / "log", **self._options) as process:
            yield process

    @property
    def said(self):
        return (self.folder / "log").read_text()

    def download(self, prefix):
        self.python(f"{S3}fs.copy_files(*sys.argv[1:], s3, fs.LocalFileSystem())", prefix, "copy")
        return self.folder / "copy"


def environment(home):
    others = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "XDG_"))}
    return {k: v for k, v in others.items() if "proxy" not in k.lower()} | AWS | {"HOME": str(home)}


@contextmanager
def killed_at_last(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    flags = (
        "-dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32 "
        "-volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.localSocket=s3.sock"
    )
    start = f'ip link set lo up && touch isolated && exec "$0" server {flags}'
    command = ["unshare", "--net", "sh", "-c", start, WEED]
    with killed_at_last(command, folder / "log", cwd=folder, env=environment(folder)) as process:
        wait_until((folder / "isolated").exists)
        Machine(process, folder / "admin").python(MAKE_BUCKET)
        yield process


def test_a_killed_run_goes_on_from_another_machine(server, tmp_path):
    first, rival, second = (Machine(server, tmp_path / name) for name in ("1", "rival", "2"))
    url = "s3://runs/team/pole"
    train = ["train", "CartPole-v1", "--workers", "0", "--out", url, "--resume"]
    with first.gmac(*train, "--steps", "100M", "--checkpoint-seconds", "1") as driver:
        wait_until(lambda: f"Writing to {url}\n" in first.said or driver.poll())
        with rival.gmac(*train) as refused:
            assert refused.wait(100) == 2
        assert f"{url} is in use" in rival.said

        subprocess.run([*first.enter, "ip", "link", "set", "lo", "down"], check=True)
        try:
            wait_until(lambda: "uploads are retried" in first.said)
        finally:
            subprocess.run([*first.enter, "ip", "link", "set", "lo", "up"], check=True)
        wait_until(lambda: "work again" in first.said)
        assert driver.poll() is None
    steps = saved(rival.download("runs/team/pole")).state["steps"]
    assert steps > 0

    with second.gmac(*train, "--steps", str(steps + 4096)) as driver:
        assert driver.wait(200) == 0, second.said
    assert f"Writing to {url}, from step {steps:,}" in second.said
    assert f"Resume: gmac resume {url} " in second.said
    assert_consistent(copy := second.download("runs/team/pole"))
    assert not list(copy.glob(".lock-*"))
    stored = b"".join(file.read_bytes() for file in copy.rglob("*") if file.is_file())
    assert b"of-the-tests" not in stored + first.said.encode()

    use = """
import json, sys, gmac_dist
from gmac_dist.cli import main
run = gmac_dist.Run.open(sys.argv[1])
assert gmac_dist.load(run.path).act([0, 0, 0, 0]) in (0, 1)
assert main(["report", "s3://runs/team", "--episodes", "1", "--out", "report"]) == 0
print(json.dumps([run.summary["resumes"], int(run.metrics["steps"].iloc[-1])]))
assert main(["eval", run.path, "--episodes", "1", "--json"]) == 0
"""
    facts, evaluation = map(json.loads, second.python(use, url).splitlines()[-2:])
    assert facts == [1, evaluation["steps"]] == [1, saved(copy).state["steps"]]
    assert evaluation["steps"] >= steps + 4096
    assert f"{url},CartPole-v1,0,finished" in (second.folder / "report/results.csv").read_text()
    assert not list(second.scratch.glob("gmac-*"))


def test_a_bucket_that_cannot_be_used_is_refused_before_training(server, tmp_path):
    attempts = """
import os, gmac_dist
for bucket, changes in [
    ("absent", {}),
    ("runs", {"AWS_SECRET_ACCESS_KEY": "wrong"}),
    ("runs", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}),
]:
    os.environ.update(changes)
    try:
        gmac_dist.train("CartPole-v1", workers=0, steps=1, out=f"s3://{bucket}/new")
    except gmac_dist.RefusedError as error:
        print(error)
"""
    absent, denied, unreachable = Machine(server, tmp_path).python(attempts).splitlines()
    assert "there is no bucket absent" in absent
    assert "Check the AWS credentials" in denied
    assert "s3://runs/new" in unreachable
    assert "AWS_ENDPOINT_URL" in unreachable
