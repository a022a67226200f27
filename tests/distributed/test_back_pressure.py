"""Fast async workers, a slow learner, and a 200 MB object store."""

import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

import gmac_dist
from gmac_dist.distributed.connect import embedded_ray
from tests.toys import BigImages


def test_results_in_flight_are_bounded_and_nothing_spills(out):
    with embedded_ray(actors=4, gpus=0, object_store_bytes=200 * 2**20):
        settings = {"schedule": "async", "envs": 6, "rollout": 64, "batch": None}
        settings["straggler_delay"] = 1e-6  # Pins the environments, and so the size of a chunk.
        run = gmac_dist.train(BigImages, workers=3, steps=7000, out=out, **settings)
        store = get_memory_info_reply(get_state_from_address(ray.get_runtime_context().gcs_address))
    summary, stats = run.summary, store.store_stats
    assert summary["bytes_per_step"]["payload"] * summary["steps"] > 2 * 200 * 2**20
    assert stats.spilled_bytes_total == stats.object_store_bytes_fallback == 0
    assert (
        summary["time_breakdown"]["learner"]["learning"]
        > summary["time_breakdown"]["learner"]["waiting"]
    )
    assert summary["staleness_max"] <= 6
    assert summary["dropped_steps"] == 0
