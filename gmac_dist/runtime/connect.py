"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray._private.node import Node

from gmac_dist.config.imports import enclosing_run
from gmac_dist.errors import RefusedError

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_EMBEDDED = _QUIET | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: use only loopback, anywhere.
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "OMP_NUM_THREADS": "1",  # Each actor then asks Torch for the threads of its seat.
}
_REGISTRATION_SECONDS = 10.0  # After that, Ray's own wait and its error take over.


@contextmanager
def embedded_ray(actors: int, gpus: int, object_store_bytes: int) -> Iterator[None]:
    """A Ray that listens only on loopback, contacts nothing, and leaves no process behind."""
    this = psutil.Process()
    strangers = set(this.children())
    with ExitStack() as stack:
        stack.callback(_forget_token)
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(patch.dict(os.environ, _EMBEDDED | token))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        _forget_token()
        own_session = partial(services.ConsolePopen, start_new_session=True)
        daemons: set[psutil.Process] = set()
        stack.callback(_shut_down, daemons)
        try:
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
                _init(
                    address="local",
                    num_cpus=actors,  # This many processes start at once, and import side by side.
                    num_gpus=gpus,
                    object_store_memory=object_store_bytes,
                    include_dashboard=False,
                    _system_config={"preload_python_modules": ["gmac_dist.runtime.learner_actor"]},
                )
        finally:
            daemons.update(set(this.children()) - strangers)
        yield


@contextmanager
def joined_ray(address: str | None) -> Iterator[None]:
    """A session that the caller has already opened is used as it is, and left open."""
    if ray.is_initialized():
        yield
        return
    address = address or "auto"
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            found = _discovered() if address == "auto" else address
            if _is_on_loopback(found):
                # Ray would swap the address for this machine's public one.
                stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            with patch.dict(os.environ, _QUIET | {"RAY_ADDRESS": found}):
                _init(address=found)
        except Exception as error:
            raise RefusedError(f"Cannot join a Ray cluster at {address}: {error}") from None
        yield


def inside_ray() -> bool:
    """Whether this process is a Ray job, or has a Ray session of its own."""
    return ray.is_initialized() or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _init(**options: Any) -> None:
    # Ray lets workers import from the current folder, which must not be someone's run.
    run = enclosing_run(Path.cwd())
    with (
        chdir(run.parent if run else Path.cwd()),
        # Signals are the driver's to handle: it has a checkpoint to save.
        patch.object(utils, "set_sigterm_handler"),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Pages of raylet logs about every lost process, each of which the run names itself.
        patch.object(worker, "listen_error_messages"),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)


def _start_and_register(
    node: Node, start: Callable[[Node], None] = Node.start_ray_processes
) -> None:
    """Ray itself looks for its new node only once a second."""
    start(node)
    deadline = monotonic() + _REGISTRATION_SECONDS
    while not node.get_gcs_client().get_all_node_info() and monotonic() < deadline:
        sleep(0.02)


def _discovered() -> str:
    return services.get_ray_address_from_environment("auto", None) or "auto"


def _is_on_loopback(address: str) -> bool:
    """Raises at once if nothing listens there, where Ray itself would try for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.scheme not in ("", "ray") or not url.hostname or not url.port:
        raise ValueError(f"an address is auto, HOST:PORT or ray://HOST:PORT, not {address}")
    with socket.create_connection((url.hostname, url.port), timeout=5) as connection:
        return connection.getpeername()[0] in ("127.0.0.1", "::1")


def _forget_token() -> None:
    AuthenticationTokenLoader.instance().reset_cache()


def _shut_down(daemons: set[psutil.Process]) -> None:
    processes = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            processes += daemon.children(recursive=True)
    ray.shutdown()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
