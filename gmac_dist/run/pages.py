"""Renders reports: single HTML files that open offline, and their tables as text."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from gmac_dist.run.files import write_atomically
from gmac_dist.run.plotting import to_svg

Table = list[dict[str, str]]


def render_page(package: str, template: str, **values: Any) -> str:
    """`template` is in the package's templates folder. Text is escaped, and figures are inlined."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("gmac_dist.run")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: Markup(to_svg(value)) if isinstance(value, Figure) else value,
    )
    return pages.get_template(template).render(values)


def write_page(
    folder: Path, package: str, template: str, figures: Mapping[str, Figure], **values: Any
) -> None:
    """The figures go into the page, and into figures/ as PDF files for papers."""
    (folder / "figures").mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(content := io.BytesIO(), format="pdf")
        write_atomically(folder / "figures" / f"{name}.pdf", content.getvalue())
    page = render_page(package, template, figures=figures, **values)
    write_atomically(folder / "report.html", page.encode())


def as_text(rows: Table) -> str:
    return pd.DataFrame(rows).to_string(index=False) if rows else ""
