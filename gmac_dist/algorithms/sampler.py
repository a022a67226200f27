"""Collects rollouts by running the policy in a worker's environments."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmac_dist.algorithms.forecasts import OpenForecasts
from gmac_dist.algorithms.outliers import Outliers, largest_rewards
from gmac_dist.algorithms.rollout import Rollout, RolloutBuffer, Start, noise_frames, stack_frames
from gmac_dist.algorithms.statistics import Measurements, observation_moments
from gmac_dist.config import Settings
from gmac_dist.engine.capture import CALLS_UNTIL_CAPTURED, captured
from gmac_dist.engine.job import Collected
from gmac_dist.engine.messages import WITH_THE_CHUNK, EpisodeEnd, Notes
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.envs.global_generators import GlobalGenerators
from gmac_dist.envs.task import BatchedEnv, Task
from gmac_dist.errors import TrainingError
from gmac_dist.machine import usable_cores
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.network import to_array
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.rl.moments import Moments
from gmac_dist.rl.noise import Purpose, derive, reset_seeds, uniform
from gmac_dist.rl.returns import trained_rewards

LONGEST_EPISODE = 2**15  # Steps. The longest Atari episode has 27,000.


class _Group(NamedTuple):
    envs: BatchedEnv
    columns: slice


class FilledBuffer(NamedTuple):
    buffer: RolloutBuffer
    keys: Tensor  # [T, B]
    features: Tensor  # [T, B, F]
    actions: Tensor  # [T, B, ...]
    phase: int  # A row at which to measure images. See `observation_moments`.


class Sampler:
    def __init__(
        self,
        task: Task,
        settings: Settings,
        model: ActorCritic,
        env_ids: range,
        keys: Tensor,
        threads: int,
    ) -> None:
        self._settings = settings
        self._model = model
        self._env_ids = env_ids
        self._keys = keys
        self._act = captured(self._choose_actions, model)
        self._layout, self._stack = task.spaces.layout, task.stack
        self._mask_size = task.spaces.mask_size
        self._device, self._started, self._unscored = model.device, False, set(env_ids)
        self._scores, self._lengths = np.zeros(len(env_ids)), np.zeros(len(env_ids), int)
        self._outliers = Outliers(task.name, model.normalizer)
        self._forecasts = OpenForecasts(len(env_ids), settings.gamma)

        # With a spare core or a GPU, one group of environments steps while the other is in the
        # network.
        overlap = task.threaded and (threads > 1 or model.device.type == "cuda")
        # Beside the emulator's threads, the network gets only its share of the cores.
        self._network_threads = max(1, threads // 3) if overlap else threads
        cuts = sorted({0, len(env_ids) // 2 if overlap else 0, len(env_ids)})
        # Both groups may emulate at once, so they split the threads if other work has cores here.
        if overlap and threads < usable_cores():
            threads = -(-threads // 2)
        self._groups: list[_Group] = []
        seeds, first_frames = reset_seeds(keys), []
        self._generators = GlobalGenerators(int(seeds[0]))
        with self._generators.active(), ExitStack() as opened, ThreadPoolExecutor(2) as background:
            for columns in starmap(slice, pairwise(cuts)):
                envs = task.build(columns.stop - columns.start, threads, settings)
                opened.callback(envs.close)
                self._groups.append(_Group(envs, columns))
                start = partial(envs.reset, seeds[columns])
                # Seeding takes the emulator's threads a while, which the next steps can share.
                first_frames.append(background.submit(start).result if overlap else start)
            if self._device.type == "cuda":
                self._warm_up()
            self._begin(keys, [frames() for frames in first_frames])
            self._opened = opened.pop_all()

    @torch.no_grad()
    def sample(self, watch: Stopwatch) -> Collected:
        model, first_lstm_state = self._model, to_array(self._lstm_state)
        with self._generators.active():
            buffer, keys, features, actions, phase = self._play(watch)
        used = buffer.used
        masks = torch.from_numpy(buffer.masks[:-1]).to(self._device) if self._mask_size else None
        log_probs, _ = model.actor.evaluate_actions(features, actions, masks)
        final_frames, final_masks = buffer.finals()
        rewards = trained_rewards(buffer.rewards, clipped=self._settings.clip_rewards)
        if self._settings.normalize_rewards:
            largest = largest_rewards(rewards[used])
            rewards = self._outliers.limit_rewards(rewards, largest)
        rollout = Rollout(
            buffer.frames,
            buffer.ages,
            to_array(actions),
            to_array(log_probs),
            to_array(model.predict(features, keys.to(features.device), masks)),
            rewards.astype(np.float32),
            buffer.terminated,
            buffer.truncated,
            keys.numpy(),
            final_frames,
            buffer.episode_starts[:-1],
            first_lstm_state[None],
            used,
            buffer.masks,
            final_masks,
        )
        endings = self._keep_score(buffer)
        self._unscored -= {ending.slot for ending in endings}
        measured = Measurements()
        if self._settings.normalize_observations:
            measured.observations = observation_moments(
                buffer, used, self._layout, phase, self._device, self._outliers
            )
        if self._settings.normalize_rewards:
            returns = self._running_returns(rewards, buffer.terminated | buffer.truncated)
            measured.returns, measured.largest_rewards = Moments.of(returns[used]), largest
        if self._settings.has_critic:
            measured.forecasts = self._forecasts.follow(
                rollout, float(model.normalizer.reward_gain)
            )
        notes = Notes(endings, not self._started, list(self._unscored), measured)
        self._started = True
        watch.lap("inference")
        return Collected(self._env_ids, int(used.sum()), rollout, notes)

    def close(self) -> None:
        self._opened.close()
        # `_act` refers back to us, and would keep emulator threads and GPU memory until collected.
        del self._act, self._groups

    def _restart(self, keys: Tensor, *, once: bool = False) -> None:
        """Starts an episode in every environment, with all randomness from `keys`."""
        seeds = reset_seeds(keys)
        self._begin(keys, [envs.reset(seeds[part], once=once) for envs, part in self._groups])

    @torch.no_grad()
    def _warm_up(self) -> None:
        """Have the GPU load its kernels and capture its graphs before the first rollout."""
        num_envs, actor, shape = len(self._env_ids), self._model.actor, self._layout.shape
        frame = shape[:-1] if self._stack > 1 else shape
        self._begin(self._keys, [noise_frames(self._layout, (num_envs, *frame))])
        buffer = RolloutBuffer(1, self._start)
        noise = actor.noise(uniform(self._keys, Purpose.ACTION, actor.noise_size))
        for _, columns in self._groups * CALLS_UNTIL_CAPTURED:
            self._decide(buffer, 0, columns, noise[columns])

    def _begin(self, keys: Tensor, first: list[np.ndarray]) -> None:
        num_envs = len(keys)
        window = np.repeat(np.concatenate(first)[None], self._stack, axis=0)
        masks = np.ones((num_envs, self._mask_size), bool)
        for envs, columns in self._groups if self._mask_size else ():
            masks[columns] = envs.masks
        self._start = Start(window, np.zeros(num_envs, np.uint8), np.ones(num_envs, bool), masks)
        self._lstm_state = torch.zeros(num_envs, self._model.lstm_state_size, device=self._device)
        self._step_keys, self._steps_taken, self._returns = keys, 0, np.zeros(num_envs)

    def _play(self, watch: Stopwatch) -> FilledBuffer:
        length, before = self._settings.rollout, self._steps_taken
        keys = derive(self._step_keys, Purpose.STEP, length, before).T.contiguous()
        buffer = RolloutBuffer(length, self._start)
        features, actions = self._fill(buffer, keys, watch)
        self._start, self._steps_taken = buffer.state_at(length), before + length
        return FilledBuffer(buffer, keys, features, actions, length - 1 - before)

    def _fill(self, buffer: RolloutBuffer, keys: Tensor, watch: Stopwatch) -> tuple[Tensor, Tensor]:
        actor, features, actions = self._model.actor, [], []
        noise = actor.noise(uniform(keys, Purpose.ACTION, actor.noise_size))
        # Autocast keeps its bfloat16 copies of the weights until its outermost block ends.
        with torch.autocast("cpu", enabled=False), cpu_threads(self._network_threads):
            for t in range(len(keys) + 1):
                for envs, columns in self._groups:
                    if t > 0:
                        step = envs.receive()
                        buffer.record(t - 1, columns, step, envs.masks if self._mask_size else None)
                        watch.lap("emulation")
                    if t < len(keys):
                        seen, chosen = self._decide(buffer, t, columns, noise[t, columns])
                        features.append(seen)
                        actions.append(chosen)
                        on_host = chosen.cpu().numpy()
                        watch.lap("inference")
                        envs.send(on_host)
                        watch.lap("emulation")
        shape = keys.shape
        return torch.cat(features).unflatten(0, shape), torch.cat(actions).unflatten(0, shape)

    def _decide(
        self, buffer: RolloutBuffer, t: int, columns: slice, noise: Tensor
    ) -> tuple[Tensor, ...]:
        inputs = [*buffer.window(t, columns), noise]
        if self._mask_size:
            inputs.append(torch.from_numpy(buffer.masks[t, columns]))
        if not self._model.lstm:
            return self._act(*inputs)
        starts = torch.from_numpy(buffer.episode_starts[t : t + 1, columns])
        features, actions, self._lstm_state[columns] = self._act(
            *inputs, self._lstm_state[columns], starts
        )
        return features, actions

    def _choose_actions(
        self, frames: Tensor, ages: Tensor, noise: Tensor, *more: Tensor
    ) -> tuple[Tensor, ...]:
        """Features and actions, and with an LSTM its next state. `_decide` gives the inputs."""
        model, masks = self._model, more[0] if self._mask_size else None
        features = model(stack_frames(frames, ages)[0])
        if not model.lstm:
            return features, model.actor.sample(features, noise, masks)
        outputs, lstm_states = model.unroll(features.unsqueeze(0), *more[-2:])
        return outputs[0], model.actor.sample(outputs[0], noise, masks), lstm_states[0]

    def _keep_score(self, buffer: RolloutBuffer) -> list[EpisodeEnd]:
        endings = []
        for t, (rewards, reset) in enumerate(zip(buffer.rewards, buffer.reset, strict=True)):
            self._scores += rewards
            self._lengths += buffer.used[t]
            for column in reset.nonzero()[0]:
                score, length = float(self._scores[column]), int(self._lengths[column])
                numbers = buffer.infos.get((int(column), t), {})
                endings.append(EpisodeEnd(t, self._env_ids[column], score, length, numbers))
                self._scores[column] = self._lengths[column] = 0
        return endings

    def _running_returns(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Discounted sums of past rewards. Rewards are normalised by their standard deviation."""
        returns, kept = np.empty_like(rewards), ~ended
        for t in range(len(rewards)):
            returns[t] = self._settings.gamma * self._returns + rewards[t]
            self._returns = returns[t] * kept[t]
        return returns


class EpisodeSampler(Sampler):
    """Collects one whole episode per environment. Steps after an episode's end are not used."""

    _episodes = 0

    def _play(self, watch: Stopwatch) -> FilledBuffer:
        self._restart(derive(self._keys, Purpose.EPISODE, 1, self._episodes)[:, 0], once=True)
        self._episodes += 1
        parts, going_on = [], np.ones(len(self._env_ids), bool)
        while going_on.any():
            if self._steps_taken >= LONGEST_EPISODE:
                raise TrainingError(
                    f"An episode of {self._settings.env} has not ended after {LONGEST_EPISODE:,} "
                    "steps, so it has no Monte Carlo return. Give it a time limit, or use another "
                    "--algo or --critic-target."
                )
            parts.append(super()._play(watch))
            going_on &= ~parts[-1].buffer.reset.any(0)
        buffers, keys, features, actions, _ = zip(*parts, strict=True)
        buffer = RolloutBuffer.joined(buffers)
        buffer.used = buffer.episode_starts[:-1].cumsum(0) == 1
        return FilledBuffer(buffer, torch.cat(keys), torch.cat(features), torch.cat(actions), 0)

    def _keep_score(self, buffer: RolloutBuffer) -> list[EpisodeEnd]:
        """All episodes count as ending with the chunk. Sorting by length would bias the score."""
        scores, lengths = (buffer.rewards * buffer.used).sum(0), buffer.used.sum(0)
        numbers = (buffer.infos.get((e, n - 1), {}) for e, n in enumerate(lengths.tolist()))
        episodes = zip(self._env_ids, scores.tolist(), lengths.tolist(), numbers, strict=True)
        return [EpisodeEnd(WITH_THE_CHUNK, *episode) for episode in episodes]
