"""Weights and gradients with 16 bits for most of their values, for sending to another node."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch


class Halved(NamedTuple):
    coarse: np.ndarray  # The bits of bfloat16 values, which NumPy has no type for.
    fine: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, count: int) -> Self:
        """Rounds the first `count` values as autocast does."""
        rounded = torch.tensor(values[:count], dtype=torch.bfloat16)
        return cls(rounded.view(torch.uint16).numpy(), values[count:])

    def restored(self) -> np.ndarray:
        values = np.empty((count := len(self.coarse)) + len(self.fine), np.float32)
        np.left_shift(self.coarse, 16, out=values[:count].view(np.uint32), dtype=np.uint32)
        values[count:] = self.fine
        return values


class HalvedMessage(NamedTuple):
    """A named tuple that has `values` and their `coarse` count, such as `Weights`."""

    rest: Any
    values: Halved

    @classmethod
    def of(cls, message: Any) -> Self:
        rest = message._replace(values=message.values[:0])
        return cls(rest, Halved.of(message.values, message.coarse))

    def unpack(self) -> Any:
        return self.rest._replace(values=self.values.restored())
