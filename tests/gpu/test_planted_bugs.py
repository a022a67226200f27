"""Bugs that only a GPU would show, planted one at a time. The stand-in must show each."""

import inspect
import sys
import textwrap

import pytest
import torch

from gmac_dist.algorithms.sampler import Sampler
from gmac_dist.algorithms.update import TrainOnRollouts
from gmac_dist.engine.capture import CudaGraphs
from gmac_dist.engine.learner import Learner
from gmac_dist.engine.optimizer import Optimizer
from gmac_dist.networks.network import Network
from tests.gpu.training import as_vector, assert_same_training, train
from tests.support import make_job

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="some would crash a real GPU's process"),
    pytest.mark.xdist_group("planted"),  # They share the CPU's result.
]
SMALL = {"preset": "gpu", "envs": 4, "rollout": 2, "minibatch": 4, "epochs": 1, "steps": 40}
SYNC = "torch.cuda.synchronize(self._device)\n    "
REUSED = "vars(self).setdefault('pin', torch.empty(10**6, dtype=torch.uint8, pin_memory=True))"
BUGS = {
    "a branch on a value": (Optimizer.step, "if self._muon:", "if norm > -1 and self._muon:"),
    "torch.tensor in a capture": (
        Optimizer.step,
        ".clamp(max=1)",
        ".minimum(torch.tensor(1.0, device=norm.device))",
    ),
    "actions left on the GPU": (Sampler._fill, "chosen.cpu().numpy()", "chosen.numpy()"),
    "the order left on the host": (TrainOnRollouts.split, ".to(self.device)", ""),
    "autocast's cache on": (Network.run_torso, "cache_enabled=rows.is_cpu", "cache_enabled=True"),
    "a freed buffer": (
        Optimizer.restore,
        "for name,",
        "self._mean = self._mean.clone()\n    for name,",
    ),
    "no replay": (
        CudaGraphs._replay,
        "capture.graph.replay()",
        "pass",
    ),
    "outputs not cloned": (CudaGraphs._replay, "Tensor.clone", "lambda output: output"),
    "no wait before an eager call": (CudaGraphs._eager, SYNC + "with", "with"),
    "no wait after an eager call": (CudaGraphs._eager, SYNC + "if trace", "if trace"),
    "one pinned buffer reused": (
        CudaGraphs._replay,
        "_pinned(tensor)",
        REUSED + "[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)",
    ),
    "the rate on the host": (
        Optimizer.__init__,
        "flat.values.new_tensor(settings.lr)",
        "torch.tensor(settings.lr)",
    ),
    "warming up after restoring": (
        Learner.__init__,
        "self._rule.restore(snapshot)",
        "self._rule.restore(snapshot); self._rule.warm_up()",
    ),
    "a loss kept from the default stream": (
        TrainOnRollouts.warm_up,
        "rollout =",
        "self.kept = self.model.actor.linear.weight.sum(); self.kept.backward()\n    rollout =",
    ),
}


@pytest.fixture(scope="module")
def reference():
    """Muon and the mixture's loss round differently on a GPU, and bfloat16 would magnify that."""
    exact = {"critic": "scalar", "optimizer": "adam"}
    job = make_job("tests.toys:Sides", precision="bfloat16", **exact, **SMALL)
    return job, train(job, "cpu")


def assert_gpu_matches(job, on_cpu):
    assert_same_training(train(job, "cuda"), on_cpu, as_vector(job.first_snapshot()))


def test_without_a_bug_all_is_well(reference, gpu):
    assert_gpu_matches(*reference)


def test_muons_padded_batch_of_convolutions_matches_the_cpu_in_float32(gpu):
    job = make_job("tests.toys:Sides", precision="float32", critic="scalar", **SMALL)
    assert job.settings.optimizer == "muon"
    assert_gpu_matches(job, train(job, "cpu"))


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_is_caught(reference, gpu, monkeypatch, bug):
    method, old, new = BUGS[bug]
    source, names = textwrap.dedent(inspect.getsource(method)), vars(sys.modules[method.__module__])
    assert old in source
    exec(source.replace(old, new), space := dict(names))
    owner, name = method.__qualname__.split(".")
    monkeypatch.setattr(names[owner], name, space[name])
    with pytest.raises((AssertionError, RuntimeError, TypeError)):
        assert_gpu_matches(*reference)
