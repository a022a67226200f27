from dataclasses import replace

import numpy as np
import pytest

from gmac_dist.config import Request
from gmac_dist.distributed.load_balancer import Assignment, LoadBalancer
from gmac_dist.distributed.placement import Node, Planner, ShortfallError, remaining

HEAD, GPU = Node("head", "h", 0, 0, head=True), Node("gpu", "g", 16, 1)
SPOT = [Node(f"spot{n}", f"s{n}", 4, 0) for n in range(2)]


def planner(device="cpu", images=True, **values):
    request = Request.parse({"env": "any"} | values)
    settings = request.resolve(device, images=images, atari=images)
    light = settings.send == "gradients"
    return Planner(settings, request.resources, device, images, images, light_updates=light)


def shapes(allocations):
    return [(allocation.device, allocation.threads) for allocation in allocations]


def test_two_cores():
    learner, workers = planner().on_machine(cores=2, gpus=0)
    assert shapes([learner, *workers]) == [("cpu", 2), ("cpu", 1), ("cpu", 1)]
    learner, workers = planner(schedule="pipelined").on_machine(cores=2, gpus=0)
    assert shapes([learner, *workers]) == [("cpu", 1), ("cpu", 1)]


def test_one_worker_owns_the_cores_of_a_gpu_machine():
    learner, workers = planner("cuda").on_machine(cores=16, gpus=1)
    assert shapes([learner, *workers]) == [("cuda", 1), ("cuda", 16)]
    learner, workers = planner("cuda", algo="a3c").on_machine(cores=16, gpus=1)
    assert shapes(workers) == [("cuda", 4)] * 4
    assert sum(allocation.gpus for allocation in (learner, *workers)) <= 1


def test_environments_that_need_a_process_per_core_do_not_queue_for_the_gpu():
    automatic, asked = (
        replace(planner("cuda", worker_device=device), threaded=False).on_machine(16, gpus=1)
        for device in ("auto", "cuda")
    )
    assert automatic.learner.device == "cuda"
    assert shapes(automatic.workers) == [("cpu", 2)] * 8
    assert shapes(asked.workers) == [("cuda", 4)] * 4


def test_the_learner_lands_on_the_gpu_and_workers_use_every_node():
    learner, workers = planner("cuda", envs=64).on_cluster([HEAD, *SPOT, GPU])
    assert (learner.node, learner.device) == ("gpu", "cuda")
    assert shapes(workers) == [("cuda", 15), *[("cpu", 1)] * 8]
    assert {
        allocation.node
        for allocation in planner("cuda", workers=3).on_cluster([*SPOT, GPU]).workers
    } == {
        "gpu",
        "spot0",
        "spot1",
    }


@pytest.mark.parametrize(
    ("asked", "numbers"),
    [
        (planner(workers=4, cpus_per_worker=2), "needs 9 CPUs.* has 8 CPUs"),
        (planner("cuda"), "and 1 GPU, but .* 0 GPUs"),
        (planner(workers=2, cpus_per_worker=5, envs=2), "needs 11 CPUs"),
    ],
)
def test_a_shortfall_gives_both_numbers(asked, numbers):
    with pytest.raises(ShortfallError, match=numbers):
        asked.on_cluster([HEAD, *SPOT])


def test_no_plan_takes_more_than_a_node_has():
    generator, placed = np.random.default_rng(0), 0
    for _ in range(500):
        sizes = generator.integers(0, [12, 3], (generator.integers(1, 5), 2)).tolist()
        nodes = [Node(str(n), "host", *size) for n, size in enumerate(sizes)]
        workers, cpus = (int(n) or None for n in generator.integers(0, [8, 3]))
        asked = planner(generator.choice(["cpu", "cuda"]), workers=workers, cpus_per_worker=cpus)
        if asked.fits(nodes):
            learner, allocations = asked.on_cluster(nodes)
            assert all(min(n.cpus, n.gpus) >= 0 for n in remaining(nodes, [learner, *allocations]))
            assert len(allocations) == (workers or len(allocations)) <= asked.settings.envs
            placed += 1
    assert placed > 200


def test_new_nodes_get_workers_until_the_count_asked_for():
    taken = planner().on_cluster(SPOT[:1]).workers
    assert {allocation.node for allocation in planner().extra_allocations(SPOT, taken)} == {"spot1"}
    assert len(planner(workers=3).extra_allocations(SPOT[1:], taken)) == 3 - len(taken)
    assert planner(workers=len(taken)).extra_allocations(SPOT[1:], taken) == []


@pytest.mark.parametrize(
    ("seconds_per_env", "shares"), [((1, 3), [12, 4]), ((1, 1.1), [8, 8]), ((1, 40), [16, 0])]
)
def test_envs_follow_speed_only_for_a_clear_gain(seconds_per_env, shares):
    balancer = LoadBalancer(16, generation=0, balance=True)
    assignments = [Assignment(1), Assignment(1)]
    balancer.review(assignments, now=0)
    for assignment, seconds in zip(assignments, seconds_per_env, strict=True):
        assignment.timings.extend([len(assignment.env_ids) * seconds] * 3)
    assert not balancer.review(assignments, now=10), "once may be chance"
    moved = balancer.review(assignments, now=20)
    assert [len(assignment.env_ids) for assignment in assignments] == shares
    assert [env_id for each in assignments for env_id in each.env_ids] == list(range(16))
    assert [assignment.generation > 0 for assignment in assignments] == [moved] * 2


LARGE = [GPU, *(Node(f"cpu{n}", f"c{n}", 64, 0) for n in range(8))]


@pytest.mark.parametrize("envs", [32, 64, 500])
def test_no_more_cores_are_reserved_than_there_are_emulators(envs):
    _, workers = planner("cuda", envs=envs).on_cluster(LARGE)
    assert envs // 2 <= sum(worker.cpus for worker in workers) <= envs


def test_enough_environments_use_every_core():
    learner, workers = planner("cuda", envs=2048).on_cluster(LARGE)
    assert learner.cpus + sum(worker.cpus for worker in workers) > 0.95 * 528
    assert shapes(workers).count(("cpu", 4)) == 8 * 16


@pytest.mark.parametrize(
    ("asked", "cores"),
    [
        (planner("cuda"), 528),
        (planner("cpu"), 64),
        (planner("cpu", algo="a3c"), 528),
        (planner("cuda", workers=3, cpus_per_worker=2), 6),
        (planner(images=False, workers=3), 3),
        (planner(images=False, workers=0), 1),
    ],
)
def test_the_cores_that_workers_could_keep_busy(asked, cores):
    assert asked.worker_cores([node.cpus for node in LARGE]) == cores
