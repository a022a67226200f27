"""Turns what `gmac compare` was asked into a study: every arm resolved, on one share of machine."""

from collections.abc import Mapping, Sequence

from gmac_dist.config import Resources
from gmac_dist.config.presets import Values
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.experiments.arms import folder_name, label, resolve_arm
from gmac_dist.experiments.shares import Shape, fixed_share, planner_for, without_automatic
from gmac_dist.experiments.study import Entry, Study
from gmac_dist.runtime.backends import Backend

# These shape a run's time, so a study fixes them. The others may change between its calls.
_PART_OF_STUDY = Resources.model_validate({}).model_dump(
    mode="json", exclude={"out", "address", "worker_timeout", "checkpoint_seconds", "wandb"}
)


def plan_entries(
    common: Values,
    arms: Sequence[Values],
    tasks: Mapping[str, Task],
    backend: Backend,
    stored: Study | None,
) -> tuple[Values, dict[str, Entry]]:
    """The share and the entries. A `stored` study keeps its share, whatever the machine now is."""
    device = stored.share["device"] if stored else backend.device
    shapes = {}
    for env, task in tasks.items():
        for arm in arms:
            settings = resolve_arm(common | {"env": env}, arm, arms, task, device)
            shapes[f"{folder_name(env)}/{folder_name(label(arm))}"] = Shape(arm, settings, task)
    share = stored.share if stored else fixed_share(list(shapes.values()), backend)
    return share, {name: _entry(shape, common, share, backend) for name, shape in shapes.items()}


def _entry(shape: Shape, common: Values, share: Values, backend: Backend) -> Entry:
    """Refuses now what every run of this arm would refuse later."""
    machine = _PART_OF_STUDY | share | without_automatic(common | shape.arm)
    values = shape.settings.model_dump(exclude={"seed"})
    values |= {name: machine[name] for name in _PART_OF_STUDY}
    workers, envs = values["workers"], values["envs"]
    backend.require_room(planner_for(values, shape.task))
    if "schedule" in shape.arm and workers and envs % workers:
        raise RefusedError(
            f"{workers} workers cannot share {envs} copies evenly, so async batches would differ "
            "from sync ones. Make --envs a multiple of --workers."
        )
    return Entry(arm=shape.arm, values=values)
