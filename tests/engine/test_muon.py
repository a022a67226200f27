import pytest
import torch

from gmac_dist.engine.muon import orthogonalize
from gmac_dist.networks.threads import cpu_threads
from tests.support import make_job


def slow_orthogonalize(matrix):
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


def test_singular_values_end_near_one_and_padding_changes_nothing():
    matrix = torch.randn(8, 30, generator=torch.Generator().manual_seed(0))
    matrix *= torch.logspace(0, -2, 8).unsqueeze(1)
    padded = torch.nn.functional.pad(matrix, (0, 5, 0, 9))
    batch = torch.stack([padded, 0 * padded])
    result, nothing = orthogonalize(batch)
    torch.testing.assert_close(result[:8, :30], slow_orthogonalize(matrix), atol=1e-4, rtol=0)
    assert ((torch.linalg.svdvals(result)[:8] - 1).abs() < 0.35).all()
    assert result.count_nonzero() == matrix.numel()
    assert not nothing.any()


@pytest.mark.parametrize(("rank", "threads"), [(1, 1), (20, 2), (256, 3)])
def test_rounding_does_not_grow_in_a_wide_matrix_of_any_rank(rank, threads):
    generator = torch.Generator().manual_seed(rank)
    left, right = (torch.randn(size, rank, generator=generator) for size in (256, 1568))
    matrix = left * torch.logspace(0, -5, rank) @ right.T
    with cpu_threads(threads):
        (result,) = orthogonalize(matrix[None])
    assert torch.linalg.matrix_norm(result - slow_orthogonalize(matrix), 2) < 0.02


@pytest.mark.parametrize("env", ["Pong", "CartPole-v1"])
def test_muon_steps_the_torsos_matrices_and_adam_the_rest(env):
    job = make_job(env, optimizer="muon", lr=0.01, max_grad_norm=1e9)
    state, generator = job.update_rule("cpu"), torch.Generator().manual_seed(0)
    parameters = dict(state.replica.model.named_parameters())
    expected = {name: parameter.detach().clone() for name, parameter in parameters.items()}
    momenta = {n: 0 * p for n, p in expected.items() if n.startswith("torso") and p.ndim > 1}
    adam = torch.optim.Adam([p for n, p in expected.items() if n not in momenta], 0.01, eps=1e-5)
    for _ in range(3):
        for name, parameter in parameters.items():
            expected[name].grad = torch.randn(parameter.shape, generator=generator)
            parameter.grad.copy_(expected[name].grad)
        state.optimizer.step()
        adam.step()
        for name, momentum in momenta.items():
            gradient = expected[name].grad
            ahead = (0.9 * momentum.mul_(0.9).add_(gradient) + gradient).flatten(1)
            step = 0.2 * max(ahead.shape) ** 0.5 * slow_orthogonalize(ahead)
            expected[name] -= 0.01 * step.view(gradient.shape)
    for name, parameter in parameters.items():
        torch.testing.assert_close(parameter.data, expected[name], atol=1e-5, rtol=0, msg=name)
