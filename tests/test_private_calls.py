"""Libraries move, so their private parts are used in one file each, and tried here."""

import re
import signal
import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import psutil
import pytest
import ray
from torch import nn

from gmac_dist.distributed import ray_private
from gmac_dist.distributed.connect import embedded_ray
from gmac_dist.networks import torch_private
from tests.support import ROOT


@pytest.mark.parametrize(("library", "home"), [("ray", "ray_private"), ("torch", "torch_private")])
def test_private_parts_are_used_in_one_file(library, home):
    private = re.compile(rf"\b{library}(\.\w+)*\._[a-zA-Z]|from {library}\S* import .*\b_[a-z]")
    users = {
        file.stem for file in ROOT.glob("gmac_dist/**/*.py") if private.search(file.read_text())
    }
    assert users <= {home}


def test_torchs():
    assert issubclass(nn.Dropout2d, torch_private.Dropout)
    assert issubclass(nn.SyncBatchNorm, torch_private.BatchNorm)
    twin = torch_private.with_own_attributes(module := nn.Sequential(nn.Linear(1, 1)))
    twin[0].kept = 1
    assert twin[0].weight is module[0].weight
    assert not hasattr(module[0], "kept")


def test_rays(monkeypatch):
    handler = signal.getsignal(signal.SIGTERM)
    for _ in range(2):  # The second has another token.
        with embedded_ray(1, 0, 100 * 2**20):
            daemons = psutil.Process().children(recursive=True)
            assert not any("dashboard.py" in " ".join(p.cmdline()) for p in daemons)
            assert signal.getsignal(signal.SIGTERM) == handler
            address = ray_private.session_address()
            assert address.startswith("127.0.0.1:")
            monkeypatch.setenv("RAY_ADDRESS", address)
            assert ray_private.discovered_address() == address
            monkeypatch.delenv("RAY_ADDRESS")
            (node,) = ray_private.inspect_cluster()
            assert node["free"]["CPU"] == 1
            assert ray_private.autoscaler_limits() == {}
            (folder := ray_private.files_folder("test")).mkdir()
            ray.get(ray.remote(ray_private.remove_files).remote("test"))
            assert not folder.exists()


def test_a_run_without_workers_and_its_policy_import_nothing_of_ray(out):
    script = f"""
import sys, gmac_dist
from gmac_dist.cli import main
assert main("train CartPole-v1 --workers 0 --steps 1 --out {out}".split()) == 0
gmac_dist.resume("{out}", workers=0, steps=3000)
gmac_dist.load("{out}").act([0, 0, 0, 0])
gmac_dist.evaluate("{out}", episodes=1)
gmac_dist.compare
assert "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_files_import_each_other():
    graph = grimp.build_graph("gmac_dist", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # It raises at a cycle.
