"""Questions put to a node. Sent by value, so that even a node without this package can answer."""

import hashlib
import math
import os
import platform
import shutil
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private import state


def inspect_node() -> dict[str, Any]:
    shared_memory, roms = Path("/dev/shm"), _package_files("ale_py", "roms/*.bin")
    return {
        "versions": versions(),
        "shared_memory": shutil.disk_usage(shared_memory).total if shared_memory.exists() else None,
        "roms": len(roms),
        "cores": len(psutil.Process().cpu_affinity())
        if sys.platform == "linux"
        else os.cpu_count(),
        "gpu_devices": len(list(Path("/dev").glob("nvidia[0-9]*"))),
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("ray", "torch", "numpy", "gymnasium", "ale-py"):
        found[package] = _version(package) or "not installed"
    # Two checkouts share a version number, so the source itself is compared.
    sources = [file.read_bytes() for file in _package_files("gmac_dist", "**/*.py")]
    digest = hashlib.sha256(b"".join(sources)).hexdigest()[:8]
    found["gmac-dist"] = f"{_version('gmac-dist') or 0}+{digest}" if sources else "not installed"
    return found


def inspect_cluster() -> list[dict[str, Any]]:
    """The live nodes, with their total and their free resources."""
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


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _package_files(package: str, pattern: str) -> list[Path]:
    spec = util.find_spec(package)
    return sorted(Path(spec.origin).parent.glob(pattern)) if spec and spec.origin else []
