import threading
import time

import numpy as np
import pytest
import torch
from torch import nn

from gmac_dist.networks.threads import cpu_threads, sharded, thread_map
from tests.support import first_weights, make_job, make_worker


@pytest.mark.parametrize("seed", range(5))
def test_shards_give_the_whole_batchs_outputs_and_derivatives(seed):
    torch.manual_seed(seed)
    rows, threads = torch.randint(32, 99, ()).item(), torch.randint(2, 6, ()).item()
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).double()
    network[0].bias.requires_grad_(False)
    inputs, scales = torch.randn(rows, 3).double().requires_grad_(), torch.rand(rows, 1)
    wanted, sizes = [inputs, network[0].weight, *network[2].parameters()], []

    def function(inputs, scales):
        sizes.append(len(inputs))
        return network(inputs) * scales

    def derivatives(outputs):
        return outputs, torch.autograd.grad(outputs.sin().sum(), wanted)

    with cpu_threads(threads):
        found = derivatives(sharded(function, network.parameters(), inputs, scales))
    assert len(sizes) == min(threads, rows // 16) > 1
    torch.testing.assert_close(found, derivatives(function(inputs, scales)))


def test_calls_run_side_by_side_and_no_kernel_has_threads_that_spin():
    meeting = threading.Barrier(3, timeout=30)

    def meet(number):
        meeting.wait()
        return number, torch.get_num_threads(), torch.is_grad_enabled()

    with cpu_threads(3), torch.no_grad():
        assert thread_map(meet, range(3)) == [(n, 1, False) for n in range(3)]


class KeepsItsFeatures(nn.Module):
    """As networks written for RLlib's older API do."""

    def __init__(self, shape):
        super().__init__()
        self.linear = nn.Linear(np.prod(shape), 8)

    def forward(self, inputs):
        self.features = self.linear(inputs.flatten(1))
        time.sleep(0.01)
        return self.features.tanh()


@pytest.mark.parametrize(
    "method",
    [{}, {"critic": "iqac", "quantiles": 4}, {"algo": "trpo"}, {"network": KeepsItsFeatures}],
    ids=str,
)
def test_an_update_on_several_threads_is_the_one_on_one_and_repeats_to_the_bit(method):
    job = make_job("tests.toys:Sides", envs=8, rollout=8, epochs=1, **method)
    batch = [(0, make_worker(job).collect(weights := first_weights(job)))]

    def change(threads):
        rule = job.update_rule("cpu")
        with cpu_threads(threads):
            rule.update(batch, 0, 1e-3)
        return (rule.weights() - weights.values)[: len(rule.replica.flat.parameters)]

    one, several = change(1), change(3)
    assert np.linalg.norm(several - one) < 0.01 * np.linalg.norm(one)
    np.testing.assert_array_equal(several, change(3))
