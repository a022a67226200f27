"""The natural gradient, from products with the Fisher matrix alone."""

from collections.abc import Callable

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]


def natural_step(gradient: Tensor, fisher: Product, kl: float) -> Tensor:
    """The step of most first-order gain among those whose second-order KL is `kl`."""
    direction = conjugate_gradient(fisher, gradient)
    curvature = direction.dot(fisher(direction))
    return direction * (2 * kl / curvature).sqrt() if curvature > 0 else torch.zeros_like(gradient)


def conjugate_gradient(product: Product, target: Tensor, iterations: int = 10) -> Tensor:
    """Approaches the x with product(x) = target, for a symmetric positive definite product."""
    solution, residual, direction = torch.zeros_like(target), target, target
    first_error = error = target.dot(target)
    for _ in range(iterations):
        if error <= 1e-12 * first_error:
            break
        image = product(direction)
        size = error / direction.dot(image)
        solution, residual = solution + size * direction, residual - size * image
        error, last_error = residual.dot(residual), error
        direction = residual + error / last_error * direction
    return solution
