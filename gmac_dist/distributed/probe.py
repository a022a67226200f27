"""Functions that inspect a node. They are pickled by value, so it need not have this package."""

import hashlib
import os
import platform
import shutil
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any

import psutil


def inspect_node() -> dict[str, Any]:
    shared_memory, roms = Path("/dev/shm"), _package_files("ale_py", "roms/*.bin")
    linux = sys.platform == "linux"
    return {
        "versions": versions(),
        "shared_memory": shutil.disk_usage(shared_memory).total if shared_memory.exists() else None,
        "memory": psutil.virtual_memory().total,
        "roms": len(roms),
        "cores": len(psutil.Process().cpu_affinity()) if linux else os.cpu_count(),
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


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _package_files(package: str, pattern: str) -> list[Path]:
    spec = util.find_spec(package)
    return sorted(Path(spec.origin).parent.glob(pattern)) if spec and spec.origin else []
