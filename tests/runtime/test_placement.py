import numpy as np
import pytest

from gmac_dist.config import Request
from gmac_dist.runtime.placement import Node, Planner, ShortfallError, remaining
from gmac_dist.runtime.roster import Post, Roster

HEAD, GPU = Node("head", "h", 0, 0, head=True), Node("gpu", "g", 16, 1)
SPOT = [Node(f"spot{n}", f"s{n}", 4, 0) for n in range(2)]


def planner(device="cpu", images=True, **values):
    request = Request.parse({"env": "any"} | values)
    settings = request.resolve(device, images=images, atari=images)
    return Planner(settings, request.resources, device, images, threaded=images)


def shapes(seats):
    return [(seat.device, seat.threads) for seat in seats]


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
    assert sum(seat.gpus for seat in (learner, *workers)) <= 1


def test_the_learner_lands_on_the_gpu_and_workers_use_every_node():
    learner, workers = planner("cuda").on_cluster([HEAD, *SPOT, GPU])
    assert (learner.node, learner.device) == ("gpu", "cuda")
    assert shapes(workers) == [("cuda", 15), *[("cpu", 1)] * 8]
    assert {seat.node for seat in planner("cuda", workers=3).on_cluster([*SPOT, GPU]).workers} == {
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
            learner, seats = asked.on_cluster(nodes)
            assert all(min(n.cpus, n.gpus) >= 0 for n in remaining(nodes, [learner, *seats]))
            assert len(seats) == (workers or len(seats)) <= asked.settings.envs
            placed += 1
    assert placed > 200


def test_new_nodes_get_seats_until_the_count_asked_for():
    taken = planner().on_cluster(SPOT[:1]).workers
    assert {seat.node for seat in planner().extra_seats(SPOT, taken)} == {"spot1"}
    assert len(planner(workers=3).extra_seats(SPOT[1:], taken)) == 3 - len(taken)
    assert planner(workers=len(taken)).extra_seats(SPOT[1:], taken) == []


@pytest.mark.parametrize(
    ("seconds_per_slot", "shares"), [((1, 3), [12, 4]), ((1, 1.1), [8, 8]), ((1, 40), [16, 0])]
)
def test_slots_follow_speed_only_for_a_clear_gain(seconds_per_slot, shares):
    roster, crew = Roster(16, generation=0, balance=True), [Post(1), Post(1)]
    roster.review(crew, now=0)
    for post, seconds in zip(crew, seconds_per_slot, strict=True):
        post.timings.extend([len(post.slots) * seconds] * 3)
    assert not roster.review(crew, now=10), "once may be chance"
    moved = roster.review(crew, now=20)
    assert [len(post.slots) for post in crew] == shares
    assert [slot for post in crew for slot in post.slots] == list(range(16))
    assert [post.generation > 0 for post in crew] == [moved] * 2
