"""A stored policy's score on whole games."""

from collections.abc import Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, Unpack

import numpy as np

from gmac_dist.actor_critic.sampler import Sampler
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.agent.network import torch_threads
from gmac_dist.agent.policy import Policy
from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.values import whole_number
from gmac_dist.driver.saved import StoredRun, Which
from gmac_dist.driver.saved_game import StoredGame
from gmac_dist.envs.stage import Stage, why_it_cannot_draw
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.rl.noise import Purpose, slot_keys
from gmac_dist.runs.files import output_folder, write_atomically
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runs.video import encode_video, require_encoder
from gmac_dist.training.timing import Stopwatch

_COPIES = 32
_LONGEST_VIDEO = 27_000  # Steps, as in the longest Atari game.


def evaluate(
    path: str | PathLike[str],
    *,
    episodes: int | str = 30,
    seed: int | str = 0,
    checkpoint: Which = "latest",
    video: str | PathLike[str] | None = None,
    simulations: int | str | None = None,
    **code: Unpack[OwnCode],
) -> dict[str, Any]:
    """Play whole games with the sampled policy, and return `mean`, `std` and `scores`.

    `video` is an MP4 file for one more game. Code of your own must be passed again, or be let run
    with `trust=True`.

    A self-play run plays `episodes` games against each opponent, searching `simulations` per move.
    `opponents` then holds each one's results, and the rest are those against OpenSpiel's search.
    """
    wanted, first_seed = whole_number("episodes", episodes, 1), whole_number("seed", seed, 0)
    consent = Consent.from_arguments(**code)
    if RunFolder(Path(path)).holds_game():
        if video is not None:
            raise RefusedError("A board game has no pictures to film. Watch it with gmac play.")
        return _score_game(StoredGame.open(path, checkpoint), wanted, first_seed, simulations)
    if simulations is not None:
        raise RefusedError(f"Only a self-play run takes simulations, and {path} is none.")
    run = StoredRun.open(path, consent, checkpoint)
    if video is not None:
        _film(run, Path(video), first_seed % 2**31)
    return _score(run, wanted, first_seed)


def stored_evaluation(path: Path, episodes: int, consent: Consent) -> dict[str, Any]:
    """Evaluate a stopped run once, and keep the result in its folder for later reports."""
    folder = RunFolder(path)
    if not (evaluation := folder.read_evaluation(episodes)):
        with folder.locked():
            run = StoredRun.open(path, consent)
            evaluation = _score(run, episodes, seed=0) | {"steps": run.steps}
            folder.write_evaluation(evaluation)
    return evaluation


def _score(run: StoredRun, episodes: int, seed: int) -> dict[str, Any]:
    setup = Setup(run.settings.model_copy(update={"rollout": 32}), run.task(), "float32")
    slots = range(min(episodes, _COPIES))
    # Each copy owes a fixed number of games. Taking the first to finish would favour short ones.
    owed = [len(range(slot, episodes, len(slots))) for slot in slots]
    played: list[list[float]] = [[] for _ in slots]
    keys = slot_keys(seed, slots, 0, Purpose.EVALUATION)
    threads = usable_cores() if setup.task.spaces.images else 1
    with (
        torch_threads(threads),
        closing(Sampler(setup, run.model, slots, keys, threads)) as sampler,
    ):
        while any(len(games) < count for games, count in zip(played, owed, strict=True)):
            for ending in sampler.sample(Stopwatch()).notes.endings:
                played[ending.slot].append(ending.score)
    scores = [score for games, count in zip(played, owed, strict=True) for score in games[:count]]
    return {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}


def _score_game(
    run: StoredGame, games: int, seed: int, simulations: int | str | None
) -> dict[str, Any]:
    agent = run.agent(simulations)
    with torch_threads(min(4, usable_cores())):
        results = {
            n: agent.play_against(each, games, seed) for n, each in agent.opponents().items()
        }
    return results["search"] | {"simulations": agent.settings.simulations, "opponents": results}


def _film(run: StoredRun, file: Path, seed: int) -> None:
    require_encoder()
    if file.suffix.lower() != ".mp4" or file.is_dir():
        raise RefusedError(f"A video is an .mp4 file, which {file} is not.")
    file = output_folder(file.parent) / file.name
    with closing(run.task().stage(run.settings, pictures=True)) as stage, torch_threads(1):
        write_atomically(file, encode_video(_pictures(run.policy(seed), stage, seed)))


def _pictures(policy: Policy, stage: Stage, seed: int) -> Iterator[np.ndarray]:
    observation, memory = stage.reset(seed), None
    if reason := why_it_cannot_draw(stage):
        raise RefusedError(f"There can be no video, as the game cannot draw itself: {reason}")
    for _ in range(_LONGEST_VIDEO):
        yield np.asarray(stage.picture())
        action, memory = policy.step(observation, memory)
        observation, _, _, game_over = stage.step(action)
        if game_over:
            break
    yield np.asarray(stage.picture())
