"""Applies the cost model to the measurements of `gmac scale`."""

import math
from dataclasses import replace
from typing import NamedTuple

from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.cost_model import (
    CostModel,
    Layout,
    Observation,
    Prediction,
    held_out,
)
from gmac_dist.analysis.experiments.scaling import Point, ScalingResults, distinct

ASSUMED_BANDWIDTH = 10e9 / 8  # Bytes per second.


class Forecast(NamedTuple):
    point: Point
    here: Prediction | None  # On the machines that were measured.
    with_cores: Prediction | None  # With more machines, for a count that these cannot serve.

    @property
    def error(self) -> float | None:
        """Relative to the measured median, which the prediction has not seen."""
        if self.here is None or not self.point.timed:
            return None
        return self.here.rate / self.point.rate.median - 1


def forecast(scaling: ScalingResults, point: Point) -> Forecast:
    """A measured count is predicted from the arm's other counts only."""
    seen = [
        Observation.of(_layout(scaling, other), run.summary, run.cpu)
        for other in distinct(scaling.arms().get(label(point.arm), []))
        for run in other.timed
    ]
    layout = _layout(scaling, point)
    if point.timed or not seen:
        return Forecast(point, held_out(seen, layout), None)
    model = CostModel.fit(seen)
    here = model.predict(layout) if point.fits else None
    return Forecast(point, here, model.predict(_spread(scaling, layout)) if point.flag else None)


def _layout(scaling: ScalingResults, point: Point) -> Layout:
    values = point.values
    envs, rollout, schedule = values["envs"], values["rollout"], values["schedule"]
    each_chunk = schedule == "async" and values["critic_target"] != "monte-carlo"
    batch = values["batch"] or envs * rollout / (point.workers if each_chunk else 1)
    threads = values["cpus_per_worker"]
    layout = Layout(point.workers, envs, rollout, batch, schedule, values["send"], threads)
    if not scaling.on_cluster:
        return replace(layout, cores=scaling.cores)
    if not point.timed:
        return _spread(scaling, layout)
    summary = point.typical.summary
    nodes = len({worker["node"] for worker in summary["worker_placement"]})
    sent = summary["bytes_per_step"]
    # Workers on the learner's node do not use the link.
    crossing = sent["network"] / (sent["payload"] + sent["weights"])
    bandwidth = scaling.bandwidth / crossing if scaling.bandwidth and crossing else math.inf
    return replace(layout, nodes=nodes, bandwidth=bandwidth)


def _spread(scaling: ScalingResults, layout: Layout) -> Layout:
    """On as many nodes like the measured one as give every thread a core."""
    nodes = math.ceil(layout.workers * layout.threads / scaling.cores)
    bandwidth = scaling.bandwidth or ASSUMED_BANDWIDTH
    return replace(layout, cores=math.inf, nodes=nodes, bandwidth=bandwidth)
