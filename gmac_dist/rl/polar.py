"""The orthogonal factor of a matrix, roughly, from matrix products alone."""

import torch
from torch import Tensor

# The quintic of Jordan et al. (2024), which trades exactness for speed on small singular values.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


def orthogonalize(matrices: Tensor) -> Tensor:  # [N, rows, columns], fastest if rows <= columns
    """Keeps the singular vectors, and moves all but the least singular values to about 1.

    Rows and columns of zeros stay so, and change nothing else.
    """
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        x = torch.baddbmm(x, polynomial, x, beta=_LINEAR)
    return x
