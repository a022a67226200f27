"""Evaluates a policy on a fixed number of whole episodes, or records a video of one."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count
from math import inf
from pathlib import Path
from statistics import fmean, pstdev
from time import monotonic
from typing import Any

import numpy as np
import torch

from gmac_dist.algorithms.rollout import RolloutBuffer
from gmac_dist.algorithms.sampler import Sampler
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.envs.task import SingleEnv, Task, why_it_cannot_draw
from gmac_dist.errors import RefusedError
from gmac_dist.machine import usable_cores
from gmac_dist.networks.policy import Policy
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.rl.noise import Purpose, env_keys
from gmac_dist.run.files import output_folder, write_atomically
from gmac_dist.run.video import encode_video, require_encoder

LONGEST_EPISODE = 27_000  # Steps, as on Atari.
_MOST_ENVS = 32
_ROLLOUT = 32
_PROGRESS_SECONDS = 10.0

log = logging.getLogger(__name__)


class _Evaluator(Sampler):
    @torch.no_grad()
    def rollout(self) -> RolloutBuffer:
        with self._generators.active():
            return self._play(Stopwatch()).buffer


class HeldOutEpisodes:
    """A fixed number of episodes. An episode is cut after `longest` steps."""

    def __init__(self, task: Task, episodes: int, longest: int | None = None) -> None:
        self._task, self._episodes = task, episodes
        self.longest = longest or max(LONGEST_EPISODE, task.time_limit)
        self._env_ids = range(min(episodes, _MOST_ENVS))
        # Each environment runs a fixed number of episodes. Counting the first to finish would
        # favour short ones.
        self._owed = np.array([len(range(e, episodes, len(self._env_ids))) for e in self._env_ids])
        self._by_env: list[list[float]] = [[] for _ in self._env_ids]
        self._infos: dict[str, list[float]] = {}
        self.cut = self.steps = 0

    @property
    def scores(self) -> list[float]:
        return [score for own in self._by_env for score in own]

    @property
    def info(self) -> dict[str, float]:
        """The mean of each number from the last info, over the episodes that had it."""
        return {key: fmean(numbers) for key, numbers in self._infos.items()}

    def play(self, policy: Policy, seed: int, threads: int, *, report: bool = False) -> None:
        settings = policy.settings.model_copy(update={"rollout": _ROLLOUT})
        generations, self._report_at = count(), monotonic() + _PROGRESS_SECONDS if report else inf
        # An environment whose episode is cut cannot be reset alone, so it waits for the next round.
        while self._owed.any():
            keys = env_keys(seed, self._env_ids, next(generations), Purpose.EVALUATION)
            arguments = self._task, settings, policy.model, self._env_ids, keys, threads
            with cpu_threads(threads), closing(_Evaluator(*arguments)) as evaluator:
                self._play_round(evaluator)

    def _play_round(self, evaluator: _Evaluator) -> None:
        owed, playing = self._owed, self._owed > 0
        scores, lengths = np.zeros((2, len(owed)))
        while playing.any():
            buffer = evaluator.rollout()
            for t, ended in enumerate(buffer.reset):
                scores += buffer.rewards[t]
                lengths += buffer.used[t]
                self.steps += len(owed)
                for env in np.flatnonzero(playing & (ended | (lengths >= self.longest))):
                    self._by_env[env].append(float(scores[env]))
                    for key, number in buffer.infos.get((int(env), t), {}).items():
                        self._infos.setdefault(key, []).append(number)
                    owed[env] -= 1
                    self.cut += not ended[env]
                    playing[env] = ended[env] and owed[env] > 0
                scores[ended] = lengths[ended] = 0
            if monotonic() >= self._report_at:
                self._report_at = monotonic() + _PROGRESS_SECONDS
                log.warning(
                    f"Evaluating: {len(self.scores):,} of {self._episodes:,} episodes have ended. "
                    f"The longest has {lengths.max():,.0f} steps of at most {self.longest:,}."
                )


def score_policy(
    policy: Policy, task: Task, episodes: int, seed: int, longest: int | None
) -> dict[str, Any]:
    played = HeldOutEpisodes(task, episodes, longest)
    played.play(policy, seed, usable_cores() if task.spaces.images else 1, report=True)
    scores = played.scores
    result = {"mean": fmean(scores), "std": pstdev(scores), "scores": scores, "info": played.info}
    return result | {"seed": seed, "cut": played.cut, "max_episode_steps": played.longest}


def for_acting(model: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A model's arrays without the heads of its algorithm."""
    return {name: array for name, array in model.items() if not name.startswith("algorithm.")}


def film_episode(policy: Policy, task: Task, file: Path) -> None:
    require_encoder()
    if file.suffix.lower() != ".mp4" or file.is_dir():
        raise RefusedError(f"A video is an .mp4 file, which {file} is not.")
    file = output_folder(file.parent) / file.name
    with closing(task.single_env(policy.settings, pictures=True)) as env, cpu_threads(1):
        write_atomically(file, encode_video(_pictures(policy, env)))


def _pictures(policy: Policy, env: SingleEnv) -> Iterator[np.ndarray]:
    observation, lstm_state = env.reset(policy.settings.seed), None
    if reason := why_it_cannot_draw(env):
        raise RefusedError(
            f"There can be no video, as the environment cannot draw itself: {reason}"
        )
    for _ in range(LONGEST_EPISODE):
        yield np.asarray(env.picture())
        action, lstm_state = policy.step(observation, lstm_state, action_mask=env.action_mask)
        observation, _, _, done = env.step(action)
        if done:
            break
    yield np.asarray(env.picture())
