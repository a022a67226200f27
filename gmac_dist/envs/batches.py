"""Batches as Gymnasium's vector environments give them."""

from collections.abc import Mapping
from typing import Any


def row_of(batch: Any, row: int) -> Any:
    """One environment's part of batched observations or infos. `_key` says which have `key`."""
    if isinstance(batch, Mapping):
        flags = {f"_{key}" for key in batch}
        return {
            key: row_of(part, row)
            for key, part in batch.items()
            if key not in flags and (f"_{key}" not in batch or batch[f"_{key}"][row])
        }
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    has_rows = isinstance(batch, list) or getattr(batch, "ndim", 0) > 0
    return batch[row] if has_rows else batch
