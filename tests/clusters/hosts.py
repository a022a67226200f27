"""Machines for tests: each has its own network, processes, name, /tmp and home, and no way out."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT

HOME = "/run/home"
SHARED = "/run/shared"  # The same folder on every host.
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]

BOOT = f"""
    hostname "$0"
    ip link set lo up
    mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm
    mkdir {HOME} {SHARED} && mount --bind home {HOME} && mount --bind ../shared {SHARED}
    mount --bind ../hosts /etc/hosts && mount --bind ../passwd /etc/passwd
    for kept in "$@"; do mkdir -p ".$kept" && mount --bind "$kept" ".$kept"; done
    mount --rbind tmp /tmp
    echo up
    read -r  # Until `power_off`, or the death of the test's process.
"""


def needs(*programs):
    """Skips a test on a machine that cannot run it. In CI the test runs, and fails, instead."""
    lacking = [name for name in ("ip", *programs) if not shutil.which(name, path=PATH)]
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        lacking.append("the right to make namespaces")
    reason = f"needs {', '.join(lacking)}; run .ci/install-servers and the tests as root"
    return pytest.mark.skipif(bool(lacking) and not os.environ.get("CI"), reason=reason)


class Host:
    def __init__(self, folder):
        self.name, self.home, self.tmp = folder.name, folder / "home", folder / "tmp"
        self.home.mkdir(parents=True)
        self.tmp.mkdir()
        kept = [path for path in (ROOT, Path(sys.prefix)) if path.is_relative_to("/tmp")]
        self._unshare = psutil.Popen(
            [*UNSHARE, "bash", "-ec", BOOT, self.name, *kept],
            cwd=folder,
            env={"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._unshare.stdout.readline() == b"up\n"
        (self.init,) = self._unshare.children()

    def run(self, script, check=True):
        """Runs a script from the home folder. What it leaves running ends with the host."""
        enter = ["nsenter", f"--target={self.init.pid}", *NAMESPACES]
        # A file, since a server that the script starts would keep a pipe open.
        with (self.tmp / "printed").open("w+") as printed:
            status = subprocess.call(
                [*enter, "bash", "-ec", f"cd\n{script}"],
                env={"PATH": PATH, "HOME": HOME, "LANG": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
            )
            printed.seek(0)
            text = printed.read()
        assert not (check and status), f"{self.name}: {script}\n{text}"
        return text

    def wait_for(self, script, seconds=300):
        deadline = time.monotonic() + seconds
        while not self.run(f"if {script}; then echo yes; fi").endswith("yes\n"):
            assert time.monotonic() < deadline, f"{self.name} timed out on: {script}"
            time.sleep(0.5)

    def power_off(self):
        """The first process ends with its input, and the kernel then ends all the others."""
        self._unshare.communicate()


@contextmanager
def network(folder, *names):
    """Hosts at 10.0.0.1, 10.0.0.2 and so on. The last one holds the switch."""
    addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, 1)}
    known = {"localhost": "127.0.0.1"} | addresses
    (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in known.items()))
    # The user is root by another name, who can read the tests' Python wherever it is.
    users = Path("/etc/passwd").read_text()
    (folder / "passwd").write_text(f"ubuntu:*:0:0::{HOME}:/bin/bash\n{users}")
    (folder / "shared").mkdir()
    with ExitStack() as stack:
        hosts = []
        for name in names:
            hosts.append(Host(folder / name))
            stack.callback(hosts[-1].power_off)
        *others, last = hosts
        last.run("ip link add eth0 type bridge")
        for host in others:
            cable = f"ip link add {host.name} up master eth0 type veth peer eth0 netns".split()
            enter = ["nsenter", f"--target={last.init.pid}", "--net"]
            subprocess.run([*enter, *cable, str(host.init.pid)], env={"PATH": PATH}, check=True)
        for host in hosts:
            host.run(f"ip address add {addresses[host.name]}/24 dev eth0; ip link set eth0 up")
        yield hosts
