"""Writes what a study leaves behind: its CSV, its page and its figures."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gmac_dist.runs.files import write_atomically
from gmac_dist.runs.pages import render_page

Table = list[dict[str, str]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_results(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Nested fields become dotted columns."""
    table = (
        pd.json_normalize([dict(row) for row in rows]).convert_dtypes().astype(object).map(_inert)
    )
    write_atomically(folder / "results.csv", table.to_csv(index=False).encode())


def write_page(folder: Path, template: str, figures: Mapping[str, Figure], **values: Any) -> None:
    """The figures go into the page, and into figures/ as PDF files for papers."""
    (folder / "figures").mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(content := io.BytesIO(), format="pdf")
        write_atomically(folder / "figures" / f"{name}.pdf", content.getvalue())
    page = render_page("gmac_dist.experiments", template, figures=figures, **values)
    write_atomically(folder / "report.html", page.encode())


def summary_columns(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name != "worker_placement"}


def as_text(rows: Table) -> str:
    return pd.DataFrame(rows).to_string(index=False) if rows else ""


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. The apostrophe keeps it text."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        else cell
    )
