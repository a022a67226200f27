import subprocess
import sys

import pytest

from gmac_dist.analysis.experiments.cpu_load import CpuSample, other_work, own_work, sample_cpu

# Process 2 is a worker. It trains on half a core from the third sample on, and then ends.
SAMPLES = [
    CpuSample(0, 100.0, {1: 5.0}, 0),
    CpuSample(1, 102.5, {1: 5.0, 2: 1.0}, 0),
    CpuSample(2, 105.0, {1: 5.0, 2: 2.0}, 1),
    CpuSample(4, 109.5, {1: 5.5, 2: 3.0}, 3),
    CpuSample(5, 111.0, {1: 5.5, 2: 3.0}, 3),
    CpuSample(6, 115.0, {1: 5.5}, 4),
]


def test_other_work_is_what_our_processes_did_not_use():
    assert other_work(SAMPLES) == pytest.approx(1.5)
    assert other_work(SAMPLES, spare=1) == pytest.approx(0.5)
    assert other_work(SAMPLES, spare=6) == 0
    assert other_work(SAMPLES[:1]) is None


def test_own_work_leaves_out_the_start_and_the_end():
    assert own_work(SAMPLES, [2]) == pytest.approx((0.5, 0.25))
    assert own_work(SAMPLES[:3], [2]) is None


def test_a_child_process_counts_as_ours():
    burn = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    before = sample_cpu(0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", burn], **pipes) as child:
        child.stdout.readline()
        after = sample_cpu(0)
        child.communicate(b"\n")
    assert after.ours[child.pid] >= 0.25
    assert after.busy - before.busy >= 0.2
