"""`sbatch cluster/slurm.sbatch` under Slurm's own daemons, with a login node and two others."""

import json
import re

import pytest

from tests.clusters.hosts import SHARED, needs, network
from tests.support import ROOT, assert_consistent, saved

pytestmark = [needs("slurmctld", "slurmd", "munged"), pytest.mark.timeout(900)]

SLURM_CONF = """
ClusterName=test
SlurmctldHost=login
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/tmp/slurmd
SlurmctldLogFile=/tmp/slurm.log
SlurmdLogFile=/tmp/slurm.log
MailProg=/bin/true
# A requeued job waits for its credential to expire, which by default takes two minutes.
AuthInfo=cred_expire=10
SchedulerParameters=sched_interval=1
MessageTimeout=60
# The hosts share this machine's cgroups, which must be left alone.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
SLURM = f"export SLURM_CONF={SHARED}/slurm.conf; cd {SHARED}"


@pytest.fixture
def hosts(tmp_path):
    with network(tmp_path, "node1", "node2", "login") as (*nodes, login):
        (tmp_path / "shared/slurm.conf").write_text(SLURM_CONF)
        login.run(f"mungekey --keyfile {SHARED}/munge.key")
        munge = f"mkdir /run/munge; munged -f --key-file {SHARED}/munge.key --syslog --seed-file s"
        login.run(f"{munge}; {SLURM}; slurmctld")
        for node in nodes:
            node.run(f"{munge}; {SLURM}; slurmd")
        yield login, nodes


def test_a_job_near_its_time_limit_saves_and_resumes_when_requeued(hosts, tmp_path):
    login, nodes = hosts
    shared = tmp_path / "shared"
    run, log = shared / "runs/slurm-1", shared / "slurm-1.out"

    def slurm(command):
        return login.run(f"{SLURM}; {command}")

    def await_job(wanted):
        """Until its log or Slurm's record of it shows this. It must not end first."""
        either = f"'{wanted}|JobState=(FAILED|COMPLETED|TIMEOUT)'"
        login.wait_for(f"{SLURM}; scontrol show job 1 | grep -Eqs {either} - {log.name}")
        assert re.search(wanted, text := slurm(f"scontrol show job 1; cat {log.name}")), text

    (shared / "settings.yaml").write_text("steps: 1B")
    slurm(
        f"GMAC_CHECKOUT={ROOT} sbatch --nodes 2 --cpus-per-task 1 {ROOT}/cluster/slurm.sbatch "
        "CartPole-v1 --config settings.yaml"
    )
    await_job("steps/s")

    # With under two minutes left, Slurm sends the warning that the script asked for.
    minutes = int(slurm("squeue --noheader --format %M").split(":")[0])
    slurm(f"scontrol update job 1 TimeLimit={minutes + 2}")
    await_job("JobState=PENDING")
    stopped_at = saved(run).state["steps"]
    (shared / "settings.yaml").write_text(f"steps: {stopped_at + 1}")
    slurm("scontrol update job 1 TimeLimit=60")
    await_job("JobState=COMPLETED")

    assert "Restarts=1" in slurm("scontrol show job 1")
    assert re.search(f"Stopped by sigterm.*from step {stopped_at:,}", log.read_text(), re.DOTALL)
    assert_consistent(run)
    summary = json.loads((run / "summary.json").read_text())
    assert summary["resumes"] == 1
    assert summary["steps"] > stopped_at
    assert set(re.findall(r"10\.0\.0\.\d", summary["placement"])) == {"10.0.0.1", "10.0.0.2"}
    for node in nodes:
        assert not re.search("raylet|gcs_server", node.run("ps -e -o comm"))
