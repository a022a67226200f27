"""The embedded Ray keeps to itself. The tests use namespaces of their own, so they need root."""

import ipaddress
import os
import shlex
import subprocess

import pytest
import ray

import gmac_dist
from gmac_dist import RefusedError
from gmac_dist.distributed.connect import embedded_ray, joined_ray
from tests.support import GMAC, gmac, logged_steps, namespaces, running, wait_until


def test_every_socket_is_on_loopback(out):
    with running("train", "CartPole-v1", "--out", out, log=f"{out}.log") as driver:
        wait_until(lambda: logged_steps(out))
        sockets = [s for p in (driver, *driver.children(True)) for s in p.net_connections()]
    addresses = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert sum(socket.status == "LISTEN" for socket in sockets) > 3
    assert all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses)


@namespaces
def test_it_sends_no_packet_out_and_runs_on_a_small_dev_shm(out):
    """The default route leads nowhere, and counts what takes it."""
    script = f"""
        mount -t tmpfs -o size=64m tmpfs /dev/shm
        echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
        ip link set lo up
        ip link add out type veth peer name nowhere
        ip link set out up && ip link set nowhere up
        ip address add 10.0.0.2/24 dev out && ip route add default via 10.0.0.1
        {shlex.join([GMAC, "train", "Pong", "--envs", "4", "--steps", "4k", "--out", str(out)])}
        awk '$1 == "out:" {{print "packets sent:", $11}}' /proc/net/dev
    """
    printed = subprocess.check_output(["unshare", "-nm", "sh", "-ec", script], text=True)
    assert printed.splitlines()[-1] == "packets sent: 0"
    assert logged_steps(out) == 4096


def test_a_long_temporary_folder(tmp_path, out):
    (folder := tmp_path / ("x" * 64)).mkdir()
    options = "--steps", 1, "--workers", 1, "--out", out
    result = gmac("train", "CartPole-v1", *options, env=os.environ | {"TMPDIR": str(folder)})
    assert result.returncode == 0, result.stderr


def test_an_open_session_takes_no_other_address(out):
    with embedded_ray(2, 0, 100 * 2**20):
        with pytest.raises(RefusedError, match="cannot also join"):
            gmac_dist.train("CartPole-v1", address="127.0.0.1:1", out=out)
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        with joined_ray(f"localhost:{port}"):
            assert ray.is_initialized()
