"""What `gmac train` runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, pstdev
from time import perf_counter
from typing import Any

import numpy as np

from gmac_dist.algorithms.base import Setup
from gmac_dist.algorithms.collector import RolloutCollector
from gmac_dist.algorithms.evaluation import HeldOutEpisodes, for_acting
from gmac_dist.algorithms.gradients import ApplyGradients, Gradient, GradientRounds
from gmac_dist.algorithms.rollout import PackedRollout, Steps, concatenate
from gmac_dist.algorithms.statistics import Measurements
from gmac_dist.algorithms.update import BACKWARD_ROWS
from gmac_dist.algorithms.warm_start import warm_start
from gmac_dist.config import Settings, registry
from gmac_dist.config.names import is_code
from gmac_dist.config.resolve import with_batch_for
from gmac_dist.engine.bfloat16 import HalvedMessage
from gmac_dist.engine.evaluator import Scores
from gmac_dist.engine.job import Collector, Job, Needs, UpdateRule
from gmac_dist.engine.pool import Pool
from gmac_dist.engine.schedules import ScheduleOptions
from gmac_dist.envs.masks import MASK_PLACES
from gmac_dist.envs.spaces import Spaces
from gmac_dist.networks.model import ActorCritic
from gmac_dist.networks.own import OwnParts
from gmac_dist.networks.policy import Policy
from gmac_dist.networks.torsos import is_convolutional
from gmac_dist.rl.calibration import Calibration

_USUAL_EPISODE = 1024  # Steps.
_LEAST_WIDTH = 128
_COPIES_OF_WEIGHTS = 8  # With the gradient, the optimiser's state, a backup and a worker's.
_TABLES = 6
_MERGES: dict[type, Callable[[Any], Any]] = {
    Steps: concatenate,
    Gradient: Gradient.mean,
    Measurements: Measurements.pooled,
}


class ActorCriticJob(Setup, Job):
    settings: Settings

    @property
    def metrics(self) -> tuple[str, ...]:
        steps = "policy_loss", "critic_loss", "entropy", "kl", "clip_fraction", "grad_norm"
        return *steps, "explained_variance", *Calibration._fields

    @property
    def spaces(self) -> Spaces:
        return self.task.spaces

    @property
    def network(self) -> str:
        name, layout = self.settings.network, self.spaces.layout
        layers = "convolutions" if is_convolutional(name, layout) else "dense layers"
        masks = f", masked by {MASK_PLACES[source]}" if (source := self.spaces.masks) else ""
        return f"{name}{f', {layers}' * (self.own.network is None)} on {layout.describe()}{masks}"

    @property
    def identity(self) -> str:
        return self.task.identity

    @property
    def needs(self) -> Needs:
        settings, layout, stack = self.settings, self.spaces.layout, self.task.stack
        frame = math.prod(layout.shape) * layout.dtype.itemsize // stack
        length = _USUAL_EPISODE if settings.whole_episodes else settings.rollout
        steps = max(settings.envs * length, settings.batch or 0)
        batch = (steps + stack * steps // length) * (frame + 128)
        particles = steps * settings.particles * 32
        own_code = self.task.own_code or self.own != OwnParts() or is_code(settings.algo)
        memory = batch * (2 + 2 * stack) + particles  # The learner rebuilds the stacks.
        memory += self._network_bytes(steps) + self._critic_bytes(steps)
        return Needs(
            self.spaces.images,
            self.task.threaded,
            own_code,
            4 * batch,
            memory,
            light_updates=settings.send == "gradients",
            uneven=settings.whole_episodes,
        )

    @property
    def schedule(self) -> ScheduleOptions:
        settings = self.settings
        return ScheduleOptions(
            settings.schedule,
            settings.batch,
            settings.envs if settings.whole_episodes and settings.batch is None else None,
            settings.max_staleness,
            wait_for_weights=settings.send == "gradients",  # A gradient is applied in a moment.
            round_steps=None if settings.whole_episodes else settings.chunk_limit,
        )

    def merge(self, parts: Sequence[Any]) -> Any:
        merge = _MERGES.get(type(parts[0]))
        return merge and merge(parts)

    def pack(self, payload: Any) -> Any:
        if isinstance(payload, Gradient) and payload.coarse:
            return HalvedMessage.of(payload)
        return PackedRollout.of(payload) if isinstance(payload, Steps) else payload

    def unpack(self, packed: Any) -> Any:
        return packed.unpack() if isinstance(packed, PackedRollout | HalvedMessage) else packed

    def random_play(self, num_envs: int, threads: int) -> "RandomPlay":
        return RandomPlay(self, num_envs, threads)

    def score(self, model: Mapping[str, np.ndarray], steps: int, threads: int) -> Scores:
        seed = int(np.random.default_rng([self.settings.seed, steps]).integers(2**63))
        episodes = HeldOutEpisodes(self.task, self.settings.eval_episodes)
        episodes.play(self.policy(model), seed, threads)
        scores = episodes.scores
        return Scores(fmean(scores), pstdev(scores), episodes.steps, episodes.info)

    def policy(self, model: Mapping[str, np.ndarray]) -> Policy:
        network = ActorCritic.seeded(self.spaces, self.settings, self.own)
        return Policy(network.restore(for_acting(model)), self.spaces, self.settings)

    def first_rule(self) -> UpdateRule:
        rule = super().first_rule()
        if self.settings.init_from:
            warm_start(rule, self.settings, self.spaces)
        return rule

    def for_workers(self, count: int) -> Job:
        settings = with_batch_for(self.settings, count)
        return self if settings is self.settings else replace(self, settings=settings)

    def collector(self, device: str, threads: int) -> Collector:
        return RolloutCollector(self, device, threads)

    def update_rule(self, device: str, pool: Pool | None = None) -> UpdateRule:
        if self.settings.send == "rollouts":
            return registry.load(self.algorithm.update_rule)(self, device)
        if self.settings.minibatch_rounds and pool is not None:
            return GradientRounds(self, device, pool)
        return ApplyGradients(self, device)

    def _network_bytes(self, steps: int) -> int:
        """The memory of the layers that can grow without bound, and of the per-action outputs."""
        settings, layout, actions = self.settings, self.spaces.layout, self.spaces.actions
        outputs = 2 * actions.dimensions + actions.mask_size
        convolutional = is_convolutional(settings.network, layout)
        inputs = layout.vector_size if convolutional else math.prod(layout.input_shape)
        inputs *= self.own.network is None
        weights = _LEAST_WIDTH * (inputs + outputs) + 4 * settings.lstm**2
        return 4 * _COPIES_OF_WEIGHTS * weights + 24 * steps * outputs

    def _critic_bytes(self, steps: int) -> int:
        """The memory of the pairwise terms in the critic's loss."""
        settings, rows = self.settings, min(self.settings.minibatch or steps, steps)
        pairs = {
            "gmac": settings.components * (settings.components + settings.particles),
            "iqac": settings.quantiles * (settings.quantiles + _LEAST_WIDTH),
            "iqac-e": settings.quantiles * _LEAST_WIDTH,
        }
        return 4 * _TABLES * min(rows, BACKWARD_ROWS["cpu"]) * pairs.get(settings.critic, 0)


class RandomPlay:
    """Steps environments with random actions, to measure their speed without a network."""

    def __init__(self, setup: Setup, num_envs: int, threads: int) -> None:
        self._envs = setup.task.build(num_envs, threads, setup.settings)
        self._envs.reset(np.arange(num_envs))
        self._layout, self._masked = setup.task.spaces.actions, bool(setup.task.spaces.masks)
        generator, layout = np.random.default_rng(0), self._layout
        choices = generator.integers(
            layout.choices or 1, size=(1024, num_envs, len(layout.choices))
        )
        numbers = generator.uniform(-1, 1, (1024, num_envs, layout.dimensions))
        both = np.concatenate([choices, numbers], -1) if layout.dimensions else choices
        self._actions = both.reshape(1024, num_envs, *layout.shape)

    def close(self) -> None:
        self._envs.close()

    def steps_per_second(self, seconds: float) -> float:
        began, rounds = perf_counter(), 0
        while (elapsed := perf_counter() - began) < seconds:
            if self._masked:
                self._envs.send(self._layout.first_allowed(self._envs.masks))
            else:
                self._envs.send(self._actions[rounds % len(self._actions)])
            self._envs.receive()
            rounds += 1
        return rounds * self._actions.shape[1] / elapsed
