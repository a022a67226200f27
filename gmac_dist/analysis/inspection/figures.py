"""The critic's forecasts as pictures: the frames of the video, and the probed states."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gmac_dist.analysis.inspection.episode import InspectedEpisode, Probe
from gmac_dist.rl.mixture import GaussianMixture
from gmac_dist.run.plotting import COLOURS, dress

_CRITIC, _REAL = COLOURS[:2]
_BINS, _HISTOGRAM_BINS = 160, 32
_PROBES_PER_ROW = 4


def video_frames(episode: InspectedEpisode, probes: Sequence[Probe]) -> Iterator[np.ndarray]:
    """One frame for each step. Only what moves is drawn again."""
    figure = Figure(figsize=(9.6, 4.8), dpi=100, layout="constrained")
    layout = [["screen"] * bool(episode.pictures) + [name] * 2 for name in ("density", "timeline")]
    panels = figure.subplot_mosaic(layout, height_ratios=[3, 2])  # type: ignore[arg-type]
    edges = _edges(
        episode.forecasts, torch.cat([episode.returns, *(probe.returns for probe in probes)])
    )
    densities, axes = _density(episode.forecasts, edges), panels["density"]
    curve = axes.stairs(densities[0], edges, fill=True, color=_CRITIC, alpha=0.6, label="critic")
    outcome = axes.axvline(edges[0], color="black", lw=1, label="this episode's return")
    histograms = {probe.step: _histogram(axes, probe, edges) for probe in probes}
    axes.set(xlabel="discounted return", yticks=[], xlim=edges[[0, -1]])
    axes.set_ylim(0, 1.1 * np.quantile(densities.max(1), 0.8))
    axes.legend(handles=[curve, outcome, *list(histograms.values())[:1]], loc="upper right")
    _timeline(panels["timeline"], episode, probes)
    cursor, caption = panels["timeline"].axvline(0, color=_REAL), axes.set_title("step")
    moving: list[Artist] = [curve, outcome, cursor, caption]
    if episode.pictures:
        panels["screen"].set_axis_off()
        moving.append(screen := panels["screen"].imshow(episode.pictures[0].pixels()))
        screen.set(interpolation="nearest")

    for artist in (*moving, *histograms.values()):
        artist.set_animated(True)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in range(len(episode)):
        curve.set_data(densities[step])
        outcome.set_xdata([episode.returns[step].item()] * 2)
        cursor.set_xdata([step] * 2)
        caption.set_text(f"step {step:,}, score {episode.scores[step]:,.6g}")
        if episode.pictures:
            screen.set_data(episode.pictures[step].pixels())
        canvas.restore_region(background)
        for artist in (*moving, histograms[step]) if step in histograms else moving:
            figure.draw_artist(artist)
        yield np.asarray(canvas.buffer_rgba())


def probe_figure(episode: InspectedEpisode, probes: Sequence[Probe]) -> Figure:
    """For each probed state, its picture above the forecast and the real returns."""
    rows, columns = math.ceil(len(probes) / _PROBES_PER_ROW), min(len(probes), _PROBES_PER_ROW)
    height = 2.4 + 2.0 * bool(episode.pictures)
    figure = Figure(figsize=(max(5, 2.5 * columns), height * rows), layout="constrained")
    for cell, probe in zip(figure.add_gridspec(rows, columns), probes, strict=False):  # type: ignore[call-overload]
        panels = list(map(figure.add_subplot, cell.subgridspec(1 + bool(episode.pictures), 1)))
        top, axes = panels[0], panels[-1]
        top.set_title(f"step {probe.step:,}")
        if episode.pictures:
            top.imshow(episode.pictures[probe.step].pixels())
            top.set_axis_off()
        forecast = episode.forecasts.select(probe.step)
        edges = _edges(forecast, probe.returns)
        density = _density(forecast, edges)
        curve = axes.stairs(density, edges, fill=True, color=_CRITIC, alpha=0.6, label="critic")
        handles = [curve, _histogram(axes, probe, edges)]
        axes.set(xlabel="discounted return", yticks=[])
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure


def _timeline(axes: Axes, episode: InspectedEpisode, probes: Sequence[Probe]) -> None:
    steps, bounds = range(len(episode)), episode.forecasts.quantile([0.05, 0.25, 0.75, 0.95]).T
    for low, high in (bounds[[0, 3]], bounds[[1, 2]]):
        axes.fill_between(steps, low, high, color=_CRITIC, alpha=0.3, lw=0)
    axes.plot(steps, episode.returns, color="black", lw=1)
    for probe in probes:
        axes.axvline(probe.step, color="grey", linestyle=":")
    axes.set(title="the critic's central 50% and 90%", ylabel="return", xlim=(0, len(episode)))
    dress(axes, "step")


def _histogram(axes: Axes, probe: Probe, edges: np.ndarray) -> Artist:
    coarse = edges[:: _BINS // _HISTOGRAM_BINS]
    heights, _ = np.histogram(probe.returns.numpy(), coarse, density=True)
    return axes.stairs(heights, coarse, color=_REAL, lw=1.5, label="real returns from this state")


def _edges(forecasts: GaussianMixture, returns: torch.Tensor) -> np.ndarray:
    values = torch.cat([forecasts.quantile([0.005, 0.995]).flatten(), returns])
    low, high = map(float, values.aminmax())
    margin = 0.05 * (high - low or 1)
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _density(forecasts: GaussianMixture, edges: np.ndarray) -> np.ndarray:
    """Differences of the CDF, so that point masses show too, as bins of a histogram's width."""
    width = (edges[-1] - edges[0]) / (_BINS if forecasts.variances.any() else _HISTOGRAM_BINS)
    centres = (edges[1:] + edges[:-1]) / 2
    return (
        (forecasts.cdf(centres + width / 2) - forecasts.cdf(centres - width / 2)) / width
    ).numpy()
