import io
import sys
import zipfile

import numpy as np
import pytest

from gmac_dist.algorithms.rollout import PackedRollout
from gmac_dist.distributed.bundle import JobBundle
from gmac_dist.distributed.load_balancer import Assignment
from gmac_dist.distributed.placement import Allocation
from gmac_dist.distributed.transport import Receipt
from gmac_dist.distributed.worker_handle import WorkerHandle
from gmac_dist.engine.bfloat16 import HalvedMessage
from gmac_dist.engine.messages import Weights
from tests.support import first_weights, make_job, make_worker


def test_atari_rollouts_shrink_and_noise_is_left_alone():
    job = make_job("Breakout", envs=2, rollout=16)
    rollout = make_worker(job).collect(first_weights(job)).payload
    packed = PackedRollout.of(rollout)
    assert sum(map(len, packed.blocks)) < rollout.frames.nbytes / 5
    for field, restored in zip(rollout, packed.unpack(), strict=True):
        np.testing.assert_array_equal(restored, field)
    noise = np.random.default_rng(0).integers(256, size=rollout.frames.shape, dtype=np.uint8)
    assert isinstance(PackedRollout.of(rollout._replace(frames=noise)), type(rollout))


@pytest.mark.parametrize(
    ("include", "data"),
    [
        ([], set()),
        (["world/level.txt"], {"world/level.txt"}),
        (["world/maps"], {"world/maps/1.txt"}),
    ],
)
def test_a_bundle_holds_the_code_that_may_run_and_what_is_named(
    tmp_path, monkeypatch, include, data
):
    code = {
        "world/__init__.py": "from tests.toys import Toy\ndef later():\n from .parts import deep",
        "world/parts/deep.py": "import helper",
        "helper.py": "",
    }
    others = ["credentials.json", "level.txt", "never_loaded.py", "maps/1.txt", "maps/.env"]
    for name, content in (code | {f"world/{name}": "" for name in others}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "world/maps/link").symlink_to(tmp_path / "world/credentials.json")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    bundle = JobBundle.for_cluster(make_job("world:Toy"), include)
    del sys.modules["world"]
    names = set(zipfile.ZipFile(io.BytesIO(bundle.archive)).namelist())
    assert {
        name for name in names if not name.startswith(("tests/", "benchmarks/", "cluster/"))
    } == code.keys() | data


def test_16_bits_change_nothing_where_the_torso_computes_in_16_bits():
    job = make_job(
        "Breakout", algo="a2c", send="gradients", envs=2, rollout=2, precision="bfloat16"
    )
    rule = job.update_rule("cpu")
    weights = Weights(0, rule.weights(), coarse=rule.coarse)
    halved = HalvedMessage.of(weights)
    assert sum(part.nbytes for part in halved.values) < 0.6 * weights.values.nbytes
    exact, far = (make_worker(job).collect(w).payload for w in (weights, halved.unpack()))
    packed = job.pack(far)
    assert sum(part.nbytes for part in packed.values) < 0.6 * far.values.nbytes
    assert exact.values[: rule.coarse].any()
    np.testing.assert_array_equal(job.unpack(packed).values, exact.values)


def test_a_float32_run_keeps_every_bit():
    job = make_job("Breakout", algo="a2c", send="gradients", envs=2, rollout=2)
    gradient = make_worker(job).collect(first_weights(job)).payload
    assert job.update_rule("cpu").coarse == 0
    assert job.pack(gradient) is gradient


def test_a_workers_wait_for_the_others_to_start_is_no_cost_of_training():
    handle = WorkerHandle(0, Allocation("cpu", 1), Assignment(1), None, 0, None, timeout=1)
    receipt = Receipt({"waiting": 30.0, "transfer": 0.0, "emulation": 1.0}, 0)
    first, second = (handle.note_result(receipt, took=1.5) for _ in range(2))
    assert (first["waiting"], second["waiting"], second["transfer"]) == (0, 29.5, 0.5)
