"""Turns what `gmac compare` was asked into a study: every arm resolved, on one share of machine."""

from collections.abc import Mapping, Sequence

from gmac_dist.analysis.experiments.arms import folder_name, label, resolve_arm
from gmac_dist.analysis.experiments.shares import Shape, fixed_share, planner_for, without_automatic
from gmac_dist.analysis.experiments.study import Entry, Study
from gmac_dist.config import Resources, Settings
from gmac_dist.config.consent import ROLES
from gmac_dist.config.names import Label, is_code
from gmac_dist.config.resolve import with_batch_for
from gmac_dist.config.settings import Values
from gmac_dist.distributed.backends import Backend
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError

# These affect a run's speed, so a study fixes them. The others may change between its calls.
_PART_OF_STUDY = Resources.model_validate({}).model_dump(
    mode="json",
    exclude={
        "out",
        "address",
        "include",
        "rebalance",
        "worker_timeout",
        "checkpoint_seconds",
        "wandb",
    },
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
            name = f"{folder_name(env)}/{folder_name(label(arm))}"
            earlier = (
                _defaults_of(stored.entries[name], common)
                if stored and name in stored.entries
                else {}
            )
            # Evaluations that only some arms get by default would make their times unfair.
            values = {"eval_share": None} | earlier | common | {"env": env}
            settings = resolve_arm(values, arm, arms, task, device)
            shapes[name] = Shape(arm, settings, task)
    share = stored.share if stored else fixed_share(list(shapes.values()), backend)
    entries = {name: _entry(shape, common, share, backend) for name, shape in shapes.items()}
    for name, entry in entries.items():
        # A study that began with a batch of "one chunk" keeps that.
        if not (stored and name in stored.entries) or stored.entries[name].values["batch"]:
            sized = with_batch_for(shapes[name].settings, entry.values["workers"])
            entry.values["batch"] = sized.batch
    return share, entries


def _defaults_of(entry: Entry, common: Values) -> Values:
    """A study goes on with the defaults that it began with, even if a later version has others."""
    names = entry.values.keys() & Settings.model_fields.keys() - {*entry.given}
    if common.keys() & {"envs", "rollout", "batch"}:
        names -= {"batch", *["rollout"] * ("batch" in common)}  # They follow from what was given.
    code = {"wrappers", "env_kwargs", "algo_settings"} | {
        role for role in ROLES if is_code(str(entry.values[role]))
    }
    return {name: entry.values[name] for name in names - code}


def _entry(shape: Shape, common: Values, share: Values, backend: Backend) -> Entry:
    """The arm's entry. It refuses now what every run of this arm would refuse later."""
    machine = _PART_OF_STUDY | share | without_automatic(common | shape.arm)
    values = shape.settings.model_dump(exclude={"seed"})
    values |= {name: machine[name] for name in _PART_OF_STUDY}
    values |= {
        name: v
        for name, v in (common | shape.arm).items()
        if isinstance(v, Label) and name != "env"
    }
    workers, envs = values["workers"], values["envs"]
    backend.require_room(planner_for(values, shape.task))
    if "schedule" in shape.arm and workers and envs % workers:
        raise RefusedError(
            f"{workers} workers cannot share {envs} environments evenly, so async batches would "
            "differ from sync ones. Make --envs a multiple of --workers."
        )
    return Entry(arm=shape.arm, values=values, given=sorted(common | shape.arm))
