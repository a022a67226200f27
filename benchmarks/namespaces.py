"""A Ray cluster whose nodes are network namespaces, for the benchmarks that need several.

Needs root, iproute2, and for a delay Debian's vde-switch and vde-wirefilter. The calling script
moves into namespaces of its own, so no packet leaves them and no process outlives it.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

NODE_SCRIPT = Path(__file__).parent.parent / "cluster/node.sh"
HEAD = "10.77.0.1:6379"


def isolate() -> Path:
    """Run this script again in new namespaces. Returns a scratch folder in them."""
    if os.getpid() != 1:
        namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *namespaces, sys.executable, "-u", *sys.argv])
    shell("mount -t tmpfs tmpfs /run && ip link set lo up")
    scratch = Path(tempfile.mkdtemp(dir="/run"))
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_TMPDIR=str(scratch))
    return scratch


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def background(*command: str) -> subprocess.Popen:
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **silent)


class Network:
    """A head with one CPU on a bridge, and `nodes` more, each `delay_ms` away in each direction."""

    def __init__(self, nodes: int, delay_ms: float, cpus: int = 1) -> None:
        self._cpus = cpus
        shell(
            "ip link add hub type bridge; ip address add 10.77.0.1/24 dev hub; ip link set hub up"
        )
        self._keep = [
            _ray_node([], "10.77.0.1", 1, "--head", "--port=6379", "--include-dashboard=false")
        ]
        self._nodes: dict[int, subprocess.Popen] = {}
        # One at a time: on one host, nodes that start together pick the same socket names.
        for node in range(nodes):
            self._transport(node, delay_ms)
            _await_raylets(node + 1)
            self.start(node)
        _await_raylets(nodes + 1)
        time.sleep(2)

    def start(self, node: int) -> None:
        inside = ["ip", "netns", "exec", f"node{node}", "env", f"NODE={node}"]
        self._nodes[node] = _ray_node(
            inside, f"10.77.0.{node + 2}", self._cpus, f"--address={HEAD}"
        )

    def kill(self, node: int) -> None:
        for pid in subprocess.check_output(["ip", "netns", "pids", f"node{node}"]).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        self._nodes.pop(node).wait()

    def connect(self, node: int, connected: bool) -> None:
        shell(f"ip link set port{node} {'master hub' if connected else 'nomaster'}")

    def _transport(self, node: int, delay_ms: float) -> None:
        near, far, inside = f"port{node}", f"link{node}", f"ip -n node{node}"
        shell(f"ip netns add node{node}")
        if delay_ms:  # In user space, as not every kernel has netem.
            shell(f"ip tuntap add {near} mode tap; ip tuntap add {far} mode tap")
            shell(f"vde_switch --daemon --hub --tap {far} --sock /run/{far}")
            self._keep.append(
                background("wirefilter", "-v", f"/run/{far}:tap://{near}", "-d", str(delay_ms))
            )
            time.sleep(0.5)
        else:
            shell(f"ip link add {near} type veth peer name {far}")
        shell(
            f"ip link set {far} netns node{node}; ip link set {near} master hub up;"
            f"{inside} address add 10.77.0.{node + 2}/24 dev {far};"
            f"{inside} link set {far} up; {inside} link set lo up"
        )


def _ray_node(prefix: list[str], address: str, cpus: int, *options: str) -> subprocess.Popen:
    sizes = [f"--num-cpus={cpus}", "--object-store-memory=300000000"]
    return background(*prefix, str(NODE_SCRIPT), f"--node-ip-address={address}", *sizes, *options)


def _await_raylets(count: int) -> None:
    sockets, deadline = (
        Path(os.environ["RAY_TMPDIR"], "ray/session_latest/sockets"),
        time.monotonic() + 60,
    )
    while len(list(sockets.glob("raylet*"))) < count:
        assert time.monotonic() < deadline, "a Ray node did not start"
        time.sleep(0.1)
