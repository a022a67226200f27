#!/usr/bin/env python
"""Start several real Ray nodes on this machine, on loopback. Ctrl-C stops them and nothing else."""

import argparse
import os
import signal
import site
import socket
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.node import Node
from ray.cluster_utils import Cluster

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: use only loopback, anywhere.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Ray reports that statistics are off.
    "RAY_worker_niceness": "0",
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # Its handlers can crash the server of a ray:// client.
}


class LocalCluster:
    """A head with Ray's client and job servers, to which `add_node` adds nodes."""

    def __init__(self, cpus: int = 1, **head_options: Any) -> None:
        self._head_options = {"num_cpus": cpus} | head_options
        self._stack = ExitStack()
        self._numbers = count()

    def __enter__(self) -> Self:
        client_port, jobs_port = _free_port(), _free_port()
        with ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, ENVIRONMENT))
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(
                _no_cloud_lookup(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
            self._cluster = Cluster()
            stack.callback(self._cluster.shutdown)
            self.head = self.add_node(
                ray_client_server_port=client_port,
                include_dashboard=True,
                dashboard_port=jobs_port,
                dashboard_agent_listen_port=0,
                **self._head_options,
            )
            self._stack = stack.pop_all()
        self.address = self._cluster.address
        self.client_address = f"ray://127.0.0.1:{client_port}"
        self.jobs_address = f"http://127.0.0.1:{jobs_port}"
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def add_node(self, **options: Any) -> Node:
        defaults = {
            "object_store_memory": 200 * 2**20,
            # Nodes share the session's folder, and would unpack a job's files over each other.
            "runtime_env_dir_name": f"node-{next(self._numbers)}/runtime_resources",
        }
        return self._cluster.add_node(**defaults | options)

    def kill_node(self, node: Node) -> None:
        self._cluster.remove_node(node, allow_graceful=False)


def _no_cloud_lookup(home: Path) -> Any:
    """The head's API server asks cloud metadata addresses, unless its home has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").symlink_to(Path.home() / ".ray")  # Where the token is.
    start = Node.start_api_server

    def start_in_scratch_home(node: Node, **options: Any) -> None:
        with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
            start(node, **options)

    return patch.object(Node, "start_api_server", start_in_scratch_home)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3, help="the head included (3)")
    parser.add_argument("--cpus", type=int, default=1, help="per node (1)")
    arguments = parser.parse_args()
    with LocalCluster(arguments.cpus) as cluster, suppress(KeyboardInterrupt):
        for _ in range(arguments.nodes - 1):
            cluster.add_node(num_cpus=arguments.cpus)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"gmac train Pong --address {cluster.address}")
        print(f"gmac train Pong --address {cluster.client_address}")
        submit = f"ray job submit --address {cluster.jobs_address} --working-dir ."
        print(f"{submit} -- gmac train Pong", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
