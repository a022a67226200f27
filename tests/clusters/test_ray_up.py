"""The manual's commands for your own machines, typed on a laptop with three SSH servers near it."""

import json
import re
import shutil
import sys

import pytest

from tests.clusters.hosts import SHARED, needs, network
from tests.support import ROOT, assert_consistent

pytestmark = [needs("sshd", "rsync", "tmux", "make"), pytest.mark.timeout(900)]

# The one stand-in. It borrows the libraries, but the package is the one that rsync delivered.
PIP = """
    [[ $* == . ]]
    printf '%s\\n' "$PWD" {libraries} > "$(echo .venv/lib/*/site-packages)/borrowed.pth"
    for script in gmac ray; do
        sed "1c #!$PWD/.venv/bin/python" {prefix}/bin/$script > .venv/bin/$script
        chmod +x .venv/bin/$script
    done
"""
SSHD = f"""
    mkdir /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f /run/host_key
    $(which sshd) -f /dev/null -h /run/host_key -o AuthorizedKeysFile={SHARED}/gmac.pub \\
        -o StrictModes=no
"""
BASHRC = f"""
    export MAKEFLAGS='PIP=bash\\ -e\\ {SHARED}/pip PYTHON={sys.executable}'
    export PYTHON_CPU_COUNT=1 RAY_USE_MULTIPROCESSING_CPU_COUNT=1 AUTOSCALER_UPDATE_INTERVAL_S=1
"""


def documented(heading):
    """The commands in a section of the manual."""
    section = (ROOT / "docs/clusters.md").read_text().split(f"### {heading}")[1].split("\n#")[0]
    return re.findall(r"^    (\S(?:.*(?:\\|&&)\n)*.*)", section, re.MULTILINE)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*.py")}


@pytest.fixture
def hosts(tmp_path):
    with network(tmp_path, "head", "second", "third", "laptop") as (*machines, laptop):
        libraries = " ".join(path for path in sys.path if path.endswith("site-packages"))
        (tmp_path / "shared/pip").write_text(PIP.format(libraries=libraries, prefix=sys.prefix))
        laptop.run(
            f"mkdir .ssh; ssh-keygen -t ed25519 -N '' -f .ssh/gmac; cp .ssh/gmac.pub {SHARED}"
        )
        for machine in machines:
            (machine.home / ".bashrc").write_text(BASHRC)
            machine.run(SSHD)
        yield laptop, machines


def test_from_ray_up_to_a_fetched_run(hosts):
    laptop, machines = hosts
    head = machines[0]
    checkout = laptop.home / "checkout"
    for folder in ("gmac_dist", "cluster"):
        shutil.copytree(ROOT / folder, checkout / folder)
    for file in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / file, checkout)
    laptop.run("cd checkout; mkdir runs gmac_dist/runs; touch runs/old.py gmac_dist/runs/mine.py")

    def type_in(command, **options):
        return laptop.run(f"cd checkout\n{command}", **options)

    up, await_nodes, train, fetch = documented("Your own machines")
    type_in(f"{up} --yes")
    assert "3 of 3 nodes" in type_in(f"timeout 300 {await_nodes}")
    for machine in machines:
        assert not (machine.home / "gmac-dist/runs").exists()
        assert files_in(machine.home / "gmac-dist/gmac_dist") == files_in(checkout / "gmac_dist")
    shutil.rmtree(checkout / "runs")

    # The last line for AWS, with these machines in its place and `ray down` disarmed.
    finish = documented("AWS")[-1].replace("aws.yaml", "own-machines.yaml")
    finish = finish.replace("ray down", "echo destroyed")
    assert "destroyed" not in type_in(finish, check=False)  # There is no run to fetch yet.
    shutil.rmtree(checkout / "runs")

    type_in(train.replace("Pong", "CartPole-v1 --envs 8 --steps 2k"))
    head.wait_for("pgrep -fx bash")  # The shell that Ray leaves in tmux after the command.
    assert "Stopped by steps" in head.run("tmux capture-pane -p -J -S -")
    assert finish.startswith(fetch)
    assert "destroyed" in type_in(finish)

    run = checkout / "runs/pong"
    assert_consistent(run)
    summary = json.loads((run / "summary.json").read_text())
    learner = re.search(r"learner on cpu at (\S+)", summary["placement"])[1]
    workers = [worker["host"] for worker in summary["worker_placement"] if worker["slots"]]
    assert sorted([learner, *workers]) == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
    autoscaler = head.run("cat /tmp/ray/session_latest/logs/monitor.log")
    assert "Starting autoscaler v2" in autoscaler
    assert "->TERMINATED" not in autoscaler
