"""All uses of Torch's private parts. `tests/test_private_calls.py` tries each."""

from copy import copy

from torch import nn
from torch.nn.modules import batchnorm, dropout

# Torch has no public base class for either family of layers.
BatchNorm, Dropout = batchnorm._BatchNorm, dropout._DropoutNd


def with_own_attributes(module: nn.Module) -> nn.Module:
    """A twin that shares the weights. `copy` alone would also share the dict of submodules."""
    twin = copy(module)
    twin._modules = {
        name: None if part is None else with_own_attributes(part)
        for name, part in module._modules.items()
    }
    return twin
