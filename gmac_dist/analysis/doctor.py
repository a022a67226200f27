"""What a machine or a cluster offers a run, and what stands in the way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gmac_dist.algorithms.train import job_for_backend, task_for
from gmac_dist.analysis.gpu_test import try_gpus
from gmac_dist.config import Request
from gmac_dist.distributed import probe
from gmac_dist.distributed.backends import Backend, open_backend
from gmac_dist.distributed.nodes import mismatches
from gmac_dist.distributed.placement import NodeReport, describe
from gmac_dist.errors import RefusedError

_COMFORTABLE_SHARED_MEMORY = 2**30


class Problem(NamedTuple):
    what: str
    fix: str
    blocks: bool = False  # Whether the run cannot start.


@dataclass(frozen=True)
class Diagnosis:
    nodes: list[NodeReport]
    versions: Mapping[str, str]
    placement: str | None
    good_gpus: list[str]
    problems: list[Problem]


def diagnose(request: Request) -> Diagnosis:
    task, versions, placement = task_for(request), probe.versions(), None
    with open_backend(request.resources, check=lambda: None, patient=False) as backend:
        nodes, job = backend.report(), job_for_backend(request, task, backend)
        problems = [problem for node in nodes for problem in node_problems(node, versions)]
        good_gpus = []
        if not any(problem.blocks for problem in problems):
            for gpu, disagreement in _gpu_results(backend, nodes):
                if disagreement:
                    what = f"{gpu} does not agree with the CPU: {disagreement}."
                    fix = "Install a PyTorch build that suits its driver, or pass --device cpu."
                    problems.append(Problem(what, fix, blocks=True))
                else:
                    good_gpus.append(gpu)
            try:
                backend.place(job)
                placement = f"preset {job.settings.preset}; {describe(backend.placement)}"
            except RefusedError as refusal:
                what, _, fix = str(refusal).rpartition(". ")
                problems.append(Problem(f"{what}.", fix, blocks=True))
    return Diagnosis(nodes, versions, placement, good_gpus, problems)


def _gpu_results(backend: Backend, nodes: list[NodeReport]) -> Iterator[tuple[str, str | None]]:
    """Tests the GPUs that no other job has reserved."""
    for _, free, _ in nodes:
        if free.gpus >= 1 and backend.device == "cuda":
            for number, name, disagreement in backend.with_gpus(free, try_gpus):
                yield f"GPU {number} of {free.host} ({name})", disagreement


def node_problems(node: NodeReport, versions: Mapping[str, str]) -> Iterator[Problem]:
    host, facts = node.total.host, node.facts
    if facts is None:
        yield Problem(f"{host} does not answer.", "Check its network, or restart Ray on it.")
        return
    fatal, minor = mismatches(facts["versions"], versions)
    if fatal or minor:
        fix = "Install the driver's checkout there, with the same constraints.txt."
        blocks = bool(fatal) and node.total.cpus > 0
        yield Problem(f"On {host}, {'; '.join(fatal + minor)}.", fix, blocks)
    if not facts["roms"]:
        yield Problem(f"{host} has no Atari ROMs.", "Run pip install --force-reinstall ale-py.")
    if (size := facts["shared_memory"]) is not None and size < _COMFORTABLE_SHARED_MEMORY:
        yield Problem(
            f"{host} has {size >> 20} MiB in /dev/shm, so Ray may pass rollouts through the disk.",
            "Give it 2 GiB: --shm-size=2g in Docker, or an in-memory emptyDir in Kubernetes.",
        )
    if node.total.cpus > facts["cores"]:
        yield Problem(
            f"{host} offers Ray {node.total.cpus:g} CPUs, but may use only {facts['cores']}.",
            f"Start Ray there with --num-cpus {facts['cores']}.",
        )
    yield from _gpu_problems(host, node.total.gpus, facts)


def _gpu_problems(host: str, offered: float, facts: Mapping[str, Any]) -> Iterator[Problem]:
    if (offered or facts["gpu_devices"]) and facts["versions"]["torch"].endswith("+cpu"):
        yield Problem(
            f"{host} has a GPU, but a PyTorch built without CUDA.",
            "Install a CUDA build of PyTorch there, or pass --device cpu.",
        )
    elif facts["gpu_devices"] and not offered:
        yield Problem(
            f"{host} has a GPU that this run cannot see.",
            "Check nvidia-smi, CUDA_VISIBLE_DEVICES, and Ray's --num-gpus.",
        )
