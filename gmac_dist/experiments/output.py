"""Writes a study's results.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gmac_dist.runs.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_results(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Nested fields become dotted columns."""
    table = (
        pd.json_normalize([dict(row) for row in rows]).convert_dtypes().astype(object).map(_inert)
    )
    write_atomically(folder / "results.csv", table.to_csv(index=False).encode())


def summary_columns(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name != "worker_placement"}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. The apostrophe keeps it text."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        else cell
    )
