"""Repeats a run's metrics to Weights & Biases."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gmac_dist.config import AnySettings
from gmac_dist.errors import import_extra, refusing


def require_wandb() -> Any:
    return import_extra("wandb", extra="wandb")


@contextmanager
def wandb_run(where: str, run_id: str, name: str, settings: AnySettings) -> Iterator[Any]:
    """`where` is `project` or `entity/project`. Every sitting of a run has the same `run_id`."""
    entity, _, project = where.rpartition("/")
    wandb = require_wandb()
    with refusing("Cannot log to Weights & Biases"):
        remote = wandb.init(
            entity=entity or None,
            project=project,
            id=run_id,
            name=name,
            config=settings.model_dump(),
            allow_val_change=True,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
    with remote:
        # Its own step may never fall, and ours does when a run goes back to a checkpoint.
        remote.define_metric("*", step_metric="steps")
        yield remote
