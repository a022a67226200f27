"""Runs the commands inside each recipe, in namespaces that hold their ports and their processes."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

from ray.autoscaler._private.util import prepare_config

from tests.clusters.test_schemas import cluster_spec, read
from tests.support import GMAC, ROOT, assert_consistent, namespaces

pytestmark = namespaces
BRIEFLY = "--envs 4 --steps 256"
SECOND_NODE = "--dashboard-agent-listen-port 0"  # On one host, the fixed port would clash.

# A private address, and a default route that leads nowhere and counts what takes it.
HOST = """
    echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link set lo up
    ip link add out type veth peer name nowhere
    ip link set out up && ip link set nowhere up
    ip address add 10.0.0.1/24 dev out && ip route add default via 10.0.0.254
    hostname head
    printf '127.0.0.1 localhost\\n10.0.0.1 head\\n' > hosts && mount --bind hosts /etc/hosts
    export GRPC_DNS_RESOLVER=native  # Which reads that file without asking a name server.
    await() { for _ in $(seq 600); do "$@" 2>/dev/null && return; sleep 0.2; done; return 1; }
"""


def run_on_host(folder, script):
    environment = {
        "PATH": f"{Path(GMAC).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder.parent),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_TOKEN": os.urandom(16).hex(),
    }
    isolate = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = f'{HOST}\n{script}\nawk \'$1 == "out:" {{print "packets sent:", $11}}\' /proc/net/dev'
    options = {"cwd": folder, "env": environment, "text": True, "timeout": 280}
    result = subprocess.run([*isolate, "bash", "-ec", script], stdout=subprocess.PIPE, **options)
    assert result.stdout.endswith("packets sent: 0\n"), result.stdout
    return result.stdout


def image():
    """What the Dockerfile sets up for its user, as shell commands."""
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    lines = re.findall("^(ENV|RUN) (.*)", dockerfile.partition("\nUSER 1000\n")[2], re.MULTILINE)
    return "\n".join(f"export {rest}" if word == "ENV" else rest for word, rest in lines)


def summary_of(run):
    assert_consistent(run)
    return json.loads((run / "summary.json").read_text())


def test_aws_commands_with_an_autoscaler(tmp_path):
    """Ray's stand-in cloud starts nodes on this host. The run waits for them in plain sight."""
    aws = read("cluster/aws.yaml")
    (head,), (worker,) = aws["head_start_ray_commands"], aws["worker_start_ray_commands"]
    node_type = {"node_config": {}, "min_workers": 0}
    config = prepare_config(aws) | {
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "file_mounts": {},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type | {"resources": {"CPU": 0}, "max_workers": 0},
            "spot": node_type
            | {"resources": {"CPU": 1, "object_store_memory": 10**8}, "max_workers": 3},
        },
    }
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    printed = run_on_host(
        tmp_path,
        f"""
        export RAY_HEAD_IP=10.0.0.1 AUTOSCALER_UPDATE_INTERVAL_S=1
        (export RAY_FAKE_CLUSTER=1 RAY_OVERRIDE_NODE_ID_FOR_TESTING={"f" * 51}00000
         {head} --num-cpus 0) >/dev/null
        ({worker} --num-cpus 1 {SECOND_NODE}) >/dev/null
        gmac train Pong --address auto --workers 2 --out run {BRIEFLY} 2>&1
        """,
    )
    assert "Waiting for the cluster to grow. The run needs 3 CPUs" in printed
    assert summary_of(tmp_path / "run")["steps"] == 256


def test_compose_commands(tmp_path):
    services = read("deploy/compose.yaml")["services"]
    head, worker, train = (services[name]["command"] for name in ("head", "worker", "train"))
    train = f"{train.replace('/runs/', '')} {BRIEFLY}"
    printed = run_on_host(
        tmp_path,
        f"""
        {image()}
        {head} >/dev/null &
        await {shlex.join(services["head"]["healthcheck"]["test"][1:])}
        {worker} >/dev/null &
        {train}
        {train} 2>&1
        """,
    )
    assert "has already taken 256 steps" in printed
    assert summary_of(tmp_path / "pong")["steps"] == 256


def test_kuberay_commands(tmp_path):
    """The operator turns `rayStartParams` into flags, and submits the entrypoint as a job."""
    spec, job = cluster_spec("rayjob.yaml"), read("deploy/kuberay/rayjob.yaml")["spec"]
    head, worker = (
        " ".join(f"--{name}={value}" for name, value in group["rayStartParams"].items())
        for group in (spec["headGroupSpec"], spec["workerGroupSpecs"][-1])
    )
    run_on_host(
        tmp_path,
        f"""
        {image()}
        ray start --head {head} >/dev/null
        ray start --address head:6379 {worker} --num-cpus 2 {SECOND_NODE} >/dev/null
        ray job submit -- {job["entrypoint"].replace("/runs", str(tmp_path))} {BRIEFLY}
        """,
    )
    assert summary_of(tmp_path / "pong")["workers"] == 1


def test_the_local_cluster_stops_what_it_started(tmp_path):
    printed = run_on_host(
        tmp_path,
        f"""
        unset RAY_AUTH_TOKEN
        python {ROOT}/cluster/local.py --nodes 2 >commands &
        await grep -q submit commands
        echo "open to the world: $(ss -Hltn | grep -cvE '127.0.0.1|::1')"
        gmac doctor $(head -1 commands | cut -d ' ' -f 3-)
        kill $! && wait $!
        echo "raylets left: $(pgrep -c raylet)"
        """,
    )
    assert "open to the world: 0" in printed
    assert "Pong would get: preset cpu; learner on cpu at 127.0.0.1 (1 thread), 1 worker" in printed
    assert "raylets left: 0" in printed
