"""Plays the policy in a worker's environment copies."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmac_dist.agent.model import ActorCritic, to_array, torch_threads
from gmac_dist.envs.task import BatchedEnv
from gmac_dist.machine import usable_cores
from gmac_dist.rl.moments import Moments
from gmac_dist.rl.noise import Purpose, derive, reset_seeds, uniform
from gmac_dist.rl.returns import trained_rewards
from gmac_dist.training.forecasts import OpenForecasts
from gmac_dist.training.graphs import graphed
from gmac_dist.training.messages import Ending, Job, Notes
from gmac_dist.training.observation_moments import observation_moments
from gmac_dist.training.rollout import Rollout, stack_frames
from gmac_dist.training.tape import Tape
from gmac_dist.training.timing import Stopwatch


class _Group(NamedTuple):
    envs: BatchedEnv
    columns: slice


class Sampler:
    def __init__(
        self, job: Job, model: ActorCritic, slots: range, keys: Tensor, threads: int
    ) -> None:
        self._settings, self._model, self._slots, self._keys = job.settings, model, slots, keys
        self._act = graphed(self._choose_actions, model)
        self._layout = job.task.spaces.layout
        self._steps_taken = 0
        self._scores, self._lengths = np.zeros(len(slots)), np.zeros(len(slots), int)
        self._returns = np.zeros(len(slots))
        self._forecasts = OpenForecasts(len(slots), job.settings.gamma)

        # With a core or a GPU to spare, one group is emulated while the other is in the network.
        overlap = job.task.threaded and (threads > 1 or model.device.type == "cuda")
        # Torch's idle threads spin, so it gets only its share of the cores that the emulator uses.
        self._torch_threads = max(1, threads // 3) if overlap else threads
        cuts = sorted({0, len(slots) // 2 if overlap else 0, len(slots)})
        # Both groups may emulate at once, so they split the threads if other work has cores here.
        if overlap and threads < usable_cores():
            threads = -(-threads // 2)
        self._groups = [
            _Group(job.task.build(stop - start, threads, job.settings), slice(start, stop))
            for start, stop in pairwise(cuts)
        ]
        seeds = reset_seeds(keys)
        first = np.concatenate([envs.reset(seeds[columns]) for envs, columns in self._groups])
        self._window = np.repeat(first[None], job.task.stack, axis=0)
        self._ages, self._fresh = np.zeros(len(slots), np.uint8), np.ones(len(slots), bool)
        self._memory = torch.zeros(len(slots), model.memory_size, device=model.device)

    @torch.no_grad()
    def sample(self, watch: Stopwatch) -> tuple[Rollout, Notes]:
        length = self._settings.rollout
        keys = derive(self._keys, Purpose.STEP, length, self._steps_taken).T.contiguous()
        tape, first_memory = (
            Tape(length, self._window, self._ages, self._fresh),
            to_array(self._memory),
        )
        features, actions = self._play(tape, keys, watch)
        self._window, self._ages = tape.frames[length:].copy(), tape.ages[length].copy()
        self._fresh = tape.fresh[length]

        log_probs, _ = self._model.actor.assess(features, actions)
        rewards = trained_rewards(tape.rewards, clipped=self._settings.clip_rewards)
        rollout = Rollout(
            tape.frames,
            tape.ages,
            to_array(actions),
            to_array(log_probs),
            to_array(self._model.critic(features, keys.to(features.device))),
            rewards.astype(np.float32),
            tape.terminated,
            tape.truncated,
            keys.numpy(),
            tape.final_frames(),
            tape.fresh[:-1],
            first_memory[None],
        )
        notes = Notes(
            self._keep_score(tape),
            self._measure_observations(tape),
            self._return_moments(rewards, tape.terminated | tape.truncated),
            restarted=self._steps_taken == 0,
            forecasts=self._forecasts.follow(rollout, float(self._model.scaling.reward_gain)),
        )
        self._steps_taken += length
        watch.lap("inference")
        return rollout, notes

    def close(self) -> None:
        for group in self._groups:
            group.envs.close()
        # `_act` refers back to us, and would keep emulator threads and GPU memory until collected.
        del self._act, self._groups

    def _play(self, tape: Tape, keys: Tensor, watch: Stopwatch) -> tuple[Tensor, Tensor]:
        """Fill the tape. Returns the features [T, B, F] and the actions [T, B, ...]."""
        noise = uniform(keys, Purpose.ACTION, self._model.actor.noise_size)
        features, actions = [], []
        # Autocast keeps its bfloat16 copies of the weights until its outermost block ends.
        with torch.autocast("cpu", enabled=False), torch_threads(self._torch_threads):
            for t in range(len(keys) + 1):
                for envs, columns in self._groups:
                    if t > 0:
                        tape.record(t - 1, columns, envs.receive())
                        watch.lap("emulation")
                    if t < len(keys):
                        seen, chosen = self._decide(tape, t, columns, noise[t, columns])
                        features.append(seen)
                        actions.append(chosen)
                        on_host = chosen.cpu().numpy()
                        watch.lap("inference")
                        envs.send(on_host)
                        watch.lap("emulation")
        shape = keys.shape
        return torch.cat(features).unflatten(0, shape), torch.cat(actions).unflatten(0, shape)

    def _decide(self, tape: Tape, t: int, columns: slice, noise: Tensor) -> tuple[Tensor, ...]:
        if not self._model.memory:
            return self._act(*tape.window(t, columns), noise)
        recall = self._memory[columns], torch.from_numpy(tape.fresh[t : t + 1, columns])
        features, actions, self._memory[columns] = self._act(
            *tape.window(t, columns), noise, *recall
        )
        return features, actions

    def _choose_actions(
        self, frames: Tensor, ages: Tensor, noise: Tensor, *recall: Tensor
    ) -> tuple[Tensor, ...]:
        """Features and actions. Given the memory and the fresh flags, also the new memory."""
        features = self._model(stack_frames(frames, ages)[0])
        if not recall:
            return features, self._model.actor.sample(features, noise)
        outputs, memories = self._model.unroll(features.unsqueeze(0), *recall)
        return outputs[0], self._model.actor.sample(outputs[0], noise), memories[0]

    def _keep_score(self, tape: Tape) -> list[Ending]:
        endings = []
        for t, (rewards, reset) in enumerate(zip(tape.rewards, tape.reset, strict=True)):
            self._scores += rewards
            self._lengths += 1
            for column in reset.nonzero()[0]:
                score, length = float(self._scores[column]), int(self._lengths[column])
                endings.append(Ending(t, self._slots[column], score, length))
                self._scores[column] = self._lengths[column] = 0
        return endings

    def _measure_observations(self, tape: Tape) -> Moments:
        if not self._settings.normalize_observations:
            return Moments.empty()
        return observation_moments(tape, self._layout, self._steps_taken, self._model.device)

    def _return_moments(self, rewards: np.ndarray, ended: np.ndarray) -> Moments:
        if not self._settings.normalize_rewards:
            return Moments.empty()
        returns = np.empty_like(rewards)
        for t in range(len(rewards)):
            returns[t] = self._settings.gamma * self._returns + rewards[t]
            self._returns = np.where(ended[t], 0, returns[t])
        return Moments.of(returns.ravel())
