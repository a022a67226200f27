import io
import sys
import zipfile

import numpy as np

from gmac_dist.runtime.compression import PackedRollout
from gmac_dist.runtime.parcel import Parcel
from tests.support import first_weights, make_job, make_worker


def test_atari_rollouts_shrink_and_noise_is_left_alone():
    job = make_job("Breakout", envs=2, rollout=16)
    rollout = make_worker(job).collect(first_weights(job)).payload
    packed = PackedRollout.of(rollout)
    assert sum(map(len, packed.rows)) < rollout.frames.nbytes / 5
    for field, restored in zip(rollout, packed.unpack(), strict=True):
        np.testing.assert_array_equal(restored, field)
    noise = np.random.default_rng(0).integers(256, size=rollout.frames.shape, dtype=np.uint8)
    assert isinstance(PackedRollout.of(rollout._replace(frames=noise)), type(rollout))


def test_a_parcel_holds_what_the_environment_imports_and_no_more(tmp_path, monkeypatch):
    files = {
        "world/__init__.py": "from tests.toys import Toy\ndef later():\n    import helper",
        "world/level.txt": "",
        "world/.env": "a secret",
        "helper.py": "",
        "unrelated.py": "a secret",
    }
    (tmp_path / "world").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    parcel = Parcel.pack(make_job("world:Toy"), same_machine=False)
    del sys.modules["world"]
    names = set(zipfile.ZipFile(io.BytesIO(parcel.archive)).namelist())
    assert names & files.keys() == {"world/__init__.py", "world/level.txt", "helper.py"}
    assert not any(name.startswith(("gmac_dist", "numpy")) for name in names)
