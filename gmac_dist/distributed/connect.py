"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray

from gmac_dist.config.names import enclosing_run
from gmac_dist.distributed import ray_private
from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.errors import RefusedError

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_EMBEDDED = _QUIET | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: use only loopback, anywhere.
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "OMP_NUM_THREADS": "1",  # An actor uses its cores through `networks.threads`.
}
_LONGEST_FOLDER = 107 - len("/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store")


@contextmanager
def embedded_ray(actors: int, gpus: int, object_store_bytes: int) -> Iterator[None]:
    """A Ray that listens only on loopback, contacts nothing, and leaves no process behind."""
    this = psutil.Process()
    strangers = set(this.children())
    with ExitStack() as stack:
        stack.callback(ray_private.forget_token)
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(patch.dict(os.environ, _EMBEDDED | token))
        stack.enter_context(ray_private.loopback_only())
        ray_private.forget_token()
        daemons: set[psutil.Process] = set()
        stack.callback(_shut_down, daemons)
        try:
            with ray_private.bare_node():
                _init(
                    address="local",
                    num_cpus=actors,  # This many processes start at once, and import side by side.
                    num_gpus=gpus,
                    object_store_memory=object_store_bytes,
                    include_dashboard=False,
                    _temp_dir=_temporary_folder(),
                    _system_config={
                        "preload_python_modules": ["gmac_dist.distributed.learner_actor"]
                    },
                )
        finally:
            daemons.update(set(this.children()) - strangers)
        yield


@contextmanager
def joined_ray(address: str | None) -> Iterator[None]:
    """A session that the caller has already opened is used as it is, and left open."""
    if ray.is_initialized():
        if address not in (None, "auto"):
            _require_session_at(address)
        yield
        return
    address = address or "auto"
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            found = ray_private.discovered_address() if address == "auto" else address
            if _is_on_loopback(found):
                # Ray would swap the address for this machine's public one.
                stack.enter_context(ray_private.loopback_only())
            with patch.dict(os.environ, _QUIET | {"RAY_ADDRESS": found}):
                _init(address=found)
        except Exception as error:
            raise RefusedError(f"Cannot join a Ray cluster at {address}: {error}") from None
        yield


def _require_session_at(address: str) -> None:
    joined = ray_private.session_address()

    def endpoint(text: str) -> tuple[str, str, int | None]:
        url = urlsplit(text if "://" in text else f"//{text}")
        host = socket.gethostbyname(url.hostname or "")
        own = (entry.address for entries in psutil.net_if_addrs().values() for entry in entries)
        return url.scheme, "this machine" if host in own else host, url.port

    with suppress(OSError, ValueError):
        if endpoint(address) == endpoint(joined):
            return
    raise RefusedError(
        f"This process has a Ray session at {joined}, and cannot also join {address}. Leave the "
        "address out, or call ray.shutdown() first."
    )


def _temporary_folder() -> str:
    """Ray keeps sockets in it, whose paths the kernel limits to 107 bytes."""
    wanted = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    for folder in (wanted, "/tmp", "/var/tmp", "/dev/shm"):
        ours = Path(folder, "ray").absolute()
        usable = os.access(ours if ours.exists() else folder, os.W_OK)
        if len(os.fsencode(ours)) <= _LONGEST_FOLDER and usable:
            return str(ours)
    raise RefusedError("Ray needs a temporary folder with a short path. Set RAY_TMPDIR to one.")


def _init(**options: Any) -> None:
    # Ray lets workers import from the current folder, which must not be someone's run.
    run = enclosing_run(Path.cwd())
    with (
        chdir(run.parent if run else Path.cwd()),
        GlobalGenerators(secrets.randbits(32)).active(),  # Ray would draw from the caller's.
        ray_private.quiet_driver(),
    ):
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)


def _is_on_loopback(address: str) -> bool:
    """Raises at once if nothing listens there, where Ray itself would try for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.scheme not in ("", "ray") or not url.hostname or not url.port:
        raise ValueError(f"an address is auto, HOST:PORT or ray://HOST:PORT, not {address}")
    with socket.create_connection((url.hostname, url.port), timeout=5) as connection:
        return connection.getpeername()[0] in ("127.0.0.1", "::1")


def _shut_down(daemons: set[psutil.Process]) -> None:
    processes = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            processes += daemon.children(recursive=True)
    with GlobalGenerators(0).active():
        ray.shutdown()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
