"""All uses of Ray's private parts, each with its reason. They hold Ray to one minor version.

`tests/test_private_calls.py` tries each. Functions that run on nodes are sent by value.
"""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from unittest.mock import patch

import psutil
import ray
import yaml
from ray._private import ray_constants, services, state, utils, worker
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray._private.node import Node

_REGISTRATION_SECONDS = 10.0  # After that, Ray's own wait and its error take over.


def loopback_only() -> AbstractContextManager[Any]:
    """Ray reads this switch from the environment only once, as it is imported."""
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def bare_node() -> Iterator[None]:
    """While a node starts: it gets only the processes that run actors."""
    own_session = partial(services.ConsolePopen, start_new_session=True)
    with (
        # Even with the dashboard off, this process asks cloud metadata servers where it is.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
        patch.object(Node, "start_log_monitor"),
        # The node waits for its dashboard agent, which then loads no web server.
        patch.object(utils, "get_dashboard_dependency_error", ImportError),
        patch.object(Node, "start_ray_processes", _start_and_register),
        # A signal to our process group must leave Ray up until the checkpoint is saved.
        patch.object(services, "ConsolePopen", own_session),
    ):
        yield


@contextmanager
def quiet_driver() -> Iterator[None]:
    """While `ray.init` runs: it leaves this process's signals and output alone."""
    with (
        # Signals are the driver's to handle: it has a checkpoint to save.
        patch.object(utils, "set_sigterm_handler"),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Pages of raylet logs about every lost process, each of which the run names itself.
        patch.object(worker, "listen_error_messages"),
        # Under `uv run`, Ray would copy the whole current folder to every node.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


def forget_token() -> None:
    """Ray keeps the first token that it has read, and each embedded Ray has a new one."""
    AuthenticationTokenLoader.instance().reset_cache()


def discovered_address() -> str:
    """What `auto` stands for. Ray has no public call that tells without connecting."""
    return services.get_ray_address_from_environment("auto", None) or "auto"


def session_address() -> str:
    """The address of the open session. Ray Client has no public call for its own."""
    client = ray.util.client.ray.get_context().client_worker
    return f"ray://{client._conn_str}" if client else ray.get_runtime_context().gcs_address


def inspect_cluster() -> list[dict[str, Any]]:
    """The live nodes, with their total and free resources. Publicly, Ray tells only the sum."""
    free = state.available_resources_per_node()
    return [
        {
            "id": node["NodeID"],
            "host": node["NodeManagerAddress"],
            "total": node["Resources"],
            "free": free.get(node["NodeID"], {}),
        }
        for node in ray.nodes()
        if node["Alive"]
    ]


def autoscaler_limits() -> dict[str, float]:
    """The most CPUs and GPUs that an autoscaler may provide, if there is one. Ask the head.

    Ray has no call for this, but it shows in how the head was started.
    """
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return {"CPU": math.inf, "GPU": math.inf}  # KubeRay's own autoscaler keeps its limits.
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    for word in (word for command in commands if ours in command for word in command):
        if word.startswith("--autoscaling-config="):
            config = yaml.safe_load(Path(word.partition("=")[2]).expanduser().read_text())
            kinds = config.get("available_node_types", {})
            limits = {"CPU": 0.0, "GPU": 0.0}
            for name, kind in kinds.items():
                nodes = kind.get("max_workers", 0) + (name == config["head_node_type"])
                for resource in limits:
                    limits[resource] += nodes * kind.get("resources", {}).get(resource, 0)
            return limits
    return {}


def files_folder(name: str) -> Path:
    """Where a run's files lie on this node: in Ray's session folder, which has no public name."""
    return Path(worker.global_worker.node.get_session_dir_path(), name)


def remove_files(name: str) -> None:
    shutil.rmtree(files_folder(name), ignore_errors=True)


def _start_and_register(
    node: Node, start: Callable[[Node], None] = Node.start_ray_processes
) -> None:
    """Ray itself looks for its new node only once a second."""
    start(node)
    deadline = monotonic() + _REGISTRATION_SECONDS
    while not node.get_gcs_client().get_all_node_info() and monotonic() < deadline:
        sleep(0.02)
