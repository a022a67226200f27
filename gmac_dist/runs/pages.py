"""Renders reports: single HTML files that open offline."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from gmac_dist.runs.plotting import to_svg


def render_page(package: str, template: str, **values: Any) -> str:
    """`template` is in the package's templates folder. Text is escaped, and figures are inlined."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("gmac_dist.runs")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: Markup(to_svg(value)) if isinstance(value, Figure) else value,
    )
    return pages.get_template(template).render(values)
