import pytest

from gmac_dist.analysis.doctor import node_problems
from gmac_dist.cli import main
from gmac_dist.distributed import probe
from gmac_dist.distributed.placement import Node, NodeReport

VERSIONS = probe.versions() | {"torch": "2.13.0+cu130"}
HEALTHY = {"versions": VERSIONS, "shared_memory": 2**32, "roms": 100, "cores": 8, "gpu_devices": 1}


def problems(gpus=1, **facts):
    node = Node("id", "host", cpus=8, gpus=gpus)
    return list(node_problems(NodeReport(node, node, HEALTHY | facts), VERSIONS))


def test_a_healthy_node_has_no_problem():
    assert problems() == []


@pytest.mark.parametrize(
    ("fault", "fix", "blocks"),
    [
        ({"shared_memory": 64 * 2**20}, "--shm-size", False),
        ({"roms": 0}, "ale-py", False),
        ({"cores": 2}, "--num-cpus 2", False),
        ({"gpus": 0}, "CUDA_VISIBLE_DEVICES", False),
        ({"versions": VERSIONS | {"torch": "2.13.0+cpu"}}, "CUDA build", False),
        ({"versions": VERSIONS | {"numpy": "1.0"}}, "constraints.txt", False),
        ({"versions": VERSIONS | {"gmac-dist": "not installed"}}, "constraints.txt", True),
    ],
)
def test_each_problem_comes_with_its_fix(fault, fix, blocks):
    (problem,) = problems(**fault)
    assert fix in problem.fix
    assert problem.blocks == blocks


def test_the_placement_on_this_machine(capsys):
    assert main(["doctor", "CartPole-v1", "--workers", "1", "--device", "cpu"]) == 0
    assert "learner on cpu (1 thread), 1 worker on cpu (1 thread)" in capsys.readouterr().out
    assert main(["doctor", "--envs", "16000", "--rollout", "100000"]) == 1
    assert "Fix: Lower --envs" in capsys.readouterr().out
