"""What all figures share: colours, axes, the time-breakdown bars, and export."""

import io
from collections.abc import Mapping
from contextlib import AbstractContextManager

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_PHASES = {
    "emulation": "#5ec4a8",
    "search": "#5ec4a8",
    "inference": "#f0c75e",
    "learning": "#6aaee0",
    "transfer": "#f08c5a",
    "delay": "#dba3c4",
    "waiting": "#dde1e6",
}


def house_style() -> AbstractContextManager[None]:
    """Draw and export figures inside this."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,  # A user's name with dollar signs stays text.
            "svg.fonttype": "none",
            "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "axes.titlesize": "medium",
            "axes.axisbelow": True,
            "grid.alpha": 0.3,
            "legend.frameon": False,
        }
    )


def dress(axes: Axes, xlabel: str) -> None:
    axes.set_xlabel(xlabel)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axes.get_xlim()[1] > 5 else "{x:g}")
    axes.grid()


def time_figure(breakdown: Mapping[str, Mapping[str, float]]) -> Figure:
    """One bar for each entry of `breakdown`, which holds seconds by phase."""
    figure = Figure(figsize=(10, 0.7 + 0.32 * len(breakdown)), layout="constrained")
    axes = figure.subplots()
    seconds = pd.DataFrame(breakdown).reindex(list(_PHASES)).dropna(how="all").fillna(0)
    shares = 100 * seconds / seconds.sum().clip(lower=1e-9)
    starts = shares.cumsum() - shares
    for phase in shares.index:
        widths, colour = shares.T[phase], _PHASES[phase]
        bars = axes.barh(list(breakdown), widths, left=starts.T[phase], color=colour, label=phase)
        axes.bar_label(bars, [f"{w:.0f}%" if w >= 4 else "" for w in widths], label_type="center")
    axes.set(xlim=(0, 100), ylim=(len(breakdown) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    if len(shares):  # A run of one update is all warm-up.
        figure.legend(loc="outside lower center", ncols=len(_PHASES))
    return figure


def to_svg(figure: Figure) -> str:
    """Markup that can stand alone or inside a page."""
    text, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]
