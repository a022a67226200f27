"""What `gmac train` runs."""

import math

from gmac_dist.actor_critic.collector import RolloutCollector
from gmac_dist.actor_critic.rules.base import METRICS
from gmac_dist.actor_critic.rules.gradients import ApplyGradients, GradientRounds
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.config import Settings, registry
from gmac_dist.envs.spaces import Spaces
from gmac_dist.training.job import Job, Needs
from gmac_dist.training.pool import Pool
from gmac_dist.training.seams import Collector, UpdateRule

_USUAL_GAME = 1024  # Steps.


class ActorCriticJob(Setup, Job):
    settings: Settings

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS

    @property
    def spaces(self) -> Spaces:
        return self.task.spaces

    @property
    def needs(self) -> Needs:
        settings, layout, stack = self.settings, self.spaces.layout, self.task.stack
        frame = math.prod(layout.shape) * layout.dtype.itemsize // stack
        length = _USUAL_GAME if settings.whole_episodes else settings.rollout
        steps = max(settings.envs * length, settings.batch or 0)
        batch = (steps + stack * steps // length) * (frame + 128)
        particles = steps * settings.particles * 32
        own_code = self.task.own_code or any(part is not None for part in self.own)
        memory = batch * (2 + 2 * stack) + particles  # The learner rebuilds the stacks.
        return Needs(
            self.spaces.images,
            self.task.threaded,
            own_code,
            4 * batch,
            memory,
            settings.whole_episodes,
        )

    def collector(self, device: str, threads: int) -> Collector:
        return RolloutCollector(self, device, threads)

    def update_rule(self, device: str, pool: Pool | None = None) -> UpdateRule:
        if self.settings.send == "rollouts":
            return registry.load(registry.ALGOS[self.settings.algo].rule)(self, device)
        if self.settings.minibatch_rounds and pool is not None:
            return GradientRounds(self, device, pool)
        return ApplyGradients(self, device)
