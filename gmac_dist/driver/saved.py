"""Opening a stored run: its policy, and that policy's score."""

from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from gmac_dist.agent.model import ActorCritic, torch_threads
from gmac_dist.agent.policy import Policy
from gmac_dist.config import Request, Settings
from gmac_dist.config.settings import ADDED_LATER
from gmac_dist.config.values import whole_number
from gmac_dist.envs.gym import Factory
from gmac_dist.envs.lookup import find_task
from gmac_dist.envs.task import Task
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.rl.noise import Purpose, slot_keys
from gmac_dist.runs.checkpoints import Checkpoint
from gmac_dist.runs.folder import RunFolder
from gmac_dist.training.messages import Job
from gmac_dist.training.sampler import Sampler
from gmac_dist.training.timing import Stopwatch

_EVALUATION_COPIES = 32


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    settings: Settings
    checkpoint: Checkpoint
    model: ActorCritic

    @classmethod
    def open(cls, path: str | PathLike[str]) -> "StoredRun":
        folder = RunFolder(Path(path))
        settings = stored_settings(folder)
        checkpoint = folder.read_checkpoint()
        model = ActorCritic.seeded(checkpoint.spaces, settings)
        try:
            model.restore(checkpoint.snapshot.section("model"))
        except RuntimeError:
            raise RefusedError(
                f"The checkpoint does not fit the network and critic in {folder.config_file}."
            ) from None
        return cls(folder, settings, checkpoint, model)

    def task(self, env: str | Factory | None) -> Task:
        """The stored environment, or `env` in its place."""
        task = find_task(env or self.settings.env, trusted=env is not None)
        if task.spaces != self.checkpoint.spaces:
            raise RefusedError(
                f"{task.name} has {task.spaces}, but the run had {self.checkpoint.spaces}."
            )
        return task


def stored_settings(folder: RunFolder) -> Settings:
    folder.require_run()
    values = ADDED_LATER | folder.read_settings()
    if missing := [name for name in Settings.model_fields if name not in values]:
        raise RefusedError(f"{folder.config_file} is damaged: it lacks {', '.join(missing)}.")
    try:
        return Settings(**Request.parse(values).given)
    except RefusedError as error:
        raise RefusedError(f"{folder.config_file} is damaged: {error}") from None


def load(path: str | PathLike[str]) -> Policy:
    """The policy of a run's newest checkpoint. Needs no Ray, no GPU and no environment."""
    run = StoredRun.open(path)
    return Policy(run.model, run.checkpoint.spaces, run.settings)


def evaluate(
    path: str | PathLike[str],
    *,
    episodes: int | str = 30,
    seed: int | str = 0,
    env: str | Factory | None = None,
) -> dict[str, Any]:
    """Play whole games with the sampled policy, and return `mean`, `std` and `scores`."""
    wanted, first_seed = whole_number("episodes", episodes, 1), whole_number("seed", seed, 0)
    run = StoredRun.open(path)
    job = Job(run.settings.model_copy(update={"rollout": 32}), run.task(env), "float32")
    slots = range(min(wanted, _EVALUATION_COPIES))
    # Each copy owes a fixed number of games. Taking the first to finish would favour short ones.
    owed = [len(range(slot, wanted, len(slots))) for slot in slots]
    played: list[list[float]] = [[] for _ in slots]
    keys = slot_keys(first_seed, slots, 0, Purpose.EVALUATION)
    threads = usable_cores() if job.task.spaces.images else 1
    with torch_threads(threads), closing(Sampler(job, run.model, slots, keys, threads)) as sampler:
        while any(len(games) < count for games, count in zip(played, owed, strict=True)):
            for ending in sampler.sample(Stopwatch())[1].endings:
                played[ending.slot].append(ending.score)
    scores = [score for games, count in zip(played, owed, strict=True) for score in games[:count]]
    return {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}


def stored_evaluation(path: Path, episodes: int, env: str | None = None) -> dict[str, Any]:
    """Evaluate a stopped run once, and keep the result in its folder for later reports."""
    folder = RunFolder(path)
    if not (evaluation := folder.read_evaluation(episodes)):
        with folder.locked():
            evaluation = evaluate(path, episodes=episodes, env=env)
            evaluation["steps"] = folder.read_checkpoint().snapshot.state["steps"]
            folder.write_evaluation(evaluation)
    return evaluation
