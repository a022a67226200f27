"""Plays the policy in a worker's environment copies."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmac_dist.actor_critic.forecasts import OpenForecasts
from gmac_dist.actor_critic.observation_moments import observation_moments
from gmac_dist.actor_critic.rollout import Rollout, stack_frames
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.actor_critic.tape import Tape
from gmac_dist.agent.model import ActorCritic
from gmac_dist.agent.network import to_array, torch_threads
from gmac_dist.envs.task import BatchedEnv
from gmac_dist.machine import usable_cores
from gmac_dist.rl.moments import Moments
from gmac_dist.rl.noise import Purpose, derive, reset_seeds, uniform
from gmac_dist.rl.returns import trained_rewards
from gmac_dist.training.graphs import graphed
from gmac_dist.training.messages import Ending, Notes
from gmac_dist.training.seams import Collected
from gmac_dist.training.timing import Stopwatch


class _Group(NamedTuple):
    envs: BatchedEnv
    columns: slice


class Played(NamedTuple):
    tape: Tape
    keys: Tensor  # [T, B]
    features: Tensor  # [T, B, F]
    actions: Tensor  # [T, B, ...]
    used: np.ndarray  # [T, B], whether the step counts
    phase: int  # A row at which to measure images. See `observation_moments`.


class Sampler:
    def __init__(
        self, setup: Setup, model: ActorCritic, slots: range, keys: Tensor, threads: int
    ) -> None:
        self._settings, self._model, self._slots, self._keys = setup.settings, model, slots, keys
        self._act = graphed(self._choose_actions, model)
        self._layout, self._stack = setup.task.spaces.layout, setup.task.stack
        self._device, self._started, self._unscored = model.device, False, set(slots)
        self._scores, self._lengths = np.zeros(len(slots)), np.zeros(len(slots), int)
        self._forecasts = OpenForecasts(len(slots), setup.settings.gamma)

        # With a core or a GPU to spare, one group is emulated while the other is in the network.
        overlap = setup.task.threaded and (threads > 1 or model.device.type == "cuda")
        # Torch's idle threads spin, so it gets only its share of the cores that the emulator uses.
        self._torch_threads = max(1, threads // 3) if overlap else threads
        cuts = sorted({0, len(slots) // 2 if overlap else 0, len(slots)})
        # Both groups may emulate at once, so they split the threads if other work has cores here.
        if overlap and threads < usable_cores():
            threads = -(-threads // 2)
        self._groups = [
            _Group(setup.task.build(stop - start, threads, setup.settings), slice(start, stop))
            for start, stop in pairwise(cuts)
        ]
        self._restart(keys)

    @torch.no_grad()
    def sample(self, watch: Stopwatch) -> Collected:
        model, first_memory = self._model, to_array(self._memory)
        tape, keys, features, actions, used, _ = played = self._play(watch)
        log_probs, _ = model.actor.assess(features, actions)
        rewards = trained_rewards(tape.rewards, clipped=self._settings.clip_rewards)
        rollout = Rollout(
            tape.frames,
            tape.ages,
            to_array(actions),
            to_array(log_probs),
            to_array(model.predict(features, keys.to(features.device))),
            rewards.astype(np.float32),
            tape.terminated,
            tape.truncated,
            keys.numpy(),
            tape.final_frames(),
            tape.fresh[:-1],
            first_memory[None],
            used,
        )
        endings = self._keep_score(played)
        self._unscored -= {ending.slot for ending in endings}
        notes, self._started = Notes(endings, not self._started, list(self._unscored)), True
        if self._settings.normalize_observations:
            notes.observations = observation_moments(
                tape, used, self._layout, played.phase, self._device
            )
        if self._settings.normalize_rewards:
            returns = self._running_returns(rewards, tape.terminated | tape.truncated)
            notes.returns = Moments.of(returns[used])
        if self._settings.has_critic:
            notes.forecasts = self._forecasts.follow(rollout, float(model.scaling.reward_gain))
        watch.lap("inference")
        return Collected(int(used.sum()), rollout, notes)

    def close(self) -> None:
        for group in self._groups:
            group.envs.close()
        # `_act` refers back to us, and would keep emulator threads and GPU memory until collected.
        del self._act, self._groups

    def _restart(self, keys: Tensor, *, once: bool = False) -> None:
        """Begin a game in every copy, with all randomness from `keys`."""
        seeds, copies = reset_seeds(keys), len(keys)
        first = [envs.reset(seeds[columns], once=once) for envs, columns in self._groups]
        self._window = np.repeat(np.concatenate(first)[None], self._stack, axis=0)
        self._ages, self._fresh = np.zeros(copies, np.uint8), np.ones(copies, bool)
        self._memory = torch.zeros(copies, self._model.memory_size, device=self._device)
        self._step_keys, self._steps_taken, self._returns = keys, 0, np.zeros(copies)

    def _play(self, watch: Stopwatch) -> Played:
        length, before = self._settings.rollout, self._steps_taken
        keys = derive(self._step_keys, Purpose.STEP, length, before).T.contiguous()
        tape = Tape(length, self._window, self._ages, self._fresh)
        features, actions = self._fill(tape, keys, watch)
        self._window, self._ages = tape.frames[length:].copy(), tape.ages[length].copy()
        self._fresh, self._steps_taken = tape.fresh[length], before + length
        return Played(tape, keys, features, actions, np.ones(keys.shape, bool), length - 1 - before)

    def _fill(self, tape: Tape, keys: Tensor, watch: Stopwatch) -> tuple[Tensor, Tensor]:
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

    def _keep_score(self, played: Played) -> list[Ending]:
        tape, endings = played.tape, []
        for t, (rewards, reset) in enumerate(zip(tape.rewards, tape.reset, strict=True)):
            self._scores += rewards
            self._lengths += 1
            for column in reset.nonzero()[0]:
                score, length = float(self._scores[column]), int(self._lengths[column])
                endings.append(Ending(t, self._slots[column], score, length))
                self._scores[column] = self._lengths[column] = 0
        return endings

    def _running_returns(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Discounted sums of past rewards, whose spread scales the rewards."""
        returns, kept = np.empty_like(rewards), ~ended
        for t in range(len(rewards)):
            returns[t] = self._settings.gamma * self._returns + rewards[t]
            self._returns = returns[t] * kept[t]
        return returns
