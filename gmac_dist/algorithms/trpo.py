"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from gmac_dist.algorithms.base import Algorithm, Batch, Outputs, Setup, Trajectories
from gmac_dist.algorithms.ppo import PPO
from gmac_dist.algorithms.statistics import Measurements
from gmac_dist.algorithms.update import TrainOnRollouts, mean_metrics, standardize
from gmac_dist.config import Settings
from gmac_dist.engine.job import Chunks, Metrics
from gmac_dist.networks.threads import cpu_threads
from gmac_dist.rl.returns import gae, log_ratio

KL_SLACK = 1.5  # The step aims at the target, by a quadratic model that is not exact.
_HALVINGS = 10
_NORMALIZER_HALVINGS = 20  # The gain of an entry that hardly varies is up to 10,000.
_CURVATURE_SAMPLES = 256  # Enough to measure the Fisher matrix, as the line search sees them all.

Product = Callable[[Tensor], Tensor]


class TRPO(Algorithm):
    """Trust region policy optimisation: the step that lowers `loss` most within a KL bound.

    The critic has its own torso, and is fitted after the policy's step.
    """

    capturable = True
    reads = frozenset({"target_kl", "damping"})
    update_rule = "algorithms.trpo:TrustRegion"

    def advantages(self, trajectories: Trajectories) -> Tensor:
        """Generalised advantage estimates (GAE), of shape `[T, B]`."""
        return gae(trajectories.transitions, trajectories.values, trajectories.next_values)

    def policy_loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The surrogate objective, negated."""
        return -(log_ratio(outputs.log_probs, batch.log_probs).exp() * batch.advantages).mean()

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The policy loss minus the weighted entropy. The critic's loss is not part of it."""
        self.log("policy_loss", policy_loss := self.policy_loss(batch, outputs))
        return policy_loss - self.settings.entropy_weight * outputs.entropy.mean()

    @classmethod
    def defaults(cls, preset: str, images: bool) -> dict[str, Any]:
        """PPO's defaults, with separate torsos for the actor and the critic."""
        if preset == "paper":  # As in OpenAI's baselines.
            own = {"envs": 8, "minibatch": 64, "value_clip": None, "entropy_weight": 0.0}
            if images:
                own |= {"rollout": 64, "gamma": 0.98, "lam": 1.0, "epochs": 3, "lr": 1e-4}
                own |= {"target_kl": 0.001, "damping": 0.001}
            else:
                own |= {"rollout": 128, "lam": 0.98, "epochs": 5, "lr": 1e-3}
            return PPO.defaults(preset, images) | own | {"torsos": "separate"}
        values = PPO.defaults("cpu", images) | {"torsos": "separate", "normalize_advantages": True}
        return values | (
            {"optimizer": "adam", "lr": 5e-4, "damping": 0.01} if images else {"epochs": 3}
        )

    @classmethod
    def refusals(cls, settings: Settings) -> Iterator[str]:
        """Refuses gradient workers and a shared torso."""
        if settings.send == "gradients":
            yield "trpo finds its step from the whole batch at the learner. Use --send rollouts."
        if settings.torsos == "shared":
            yield (
                "On a shared torso, the critic's steps would move the policy out of trpo's trust "
                "region. Use --torsos separate."
            )


class TrustRegion(TrainOnRollouts):
    def __init__(self, setup: Setup, device: str) -> None:
        super().__init__(setup, device)
        parts = self.model.torso.get_submodule("actor"), self.model.actor, self.replica.algorithm
        self._policy = [p for part in parts for p in part.parameters() if p.requires_grad]
        self._measurements: Sequence[Measurements] = ()
        self._fit_critic = self.replica.captured(self._critic_step, self.optimizer.changes)

    def train(self, chunks: Chunks, version: int) -> Metrics:
        self._measurements = [chunk.notes.measurements for _, chunk in chunks]
        return super().train(chunks, version)

    def update_statistics(self, measurements: Sequence[Measurements]) -> None:
        """The observations' statistics move the policy, so they are part of its bounded step."""
        self.statistics.add_rewards(measurements)

    def learn(self, batch: Batch, version: int) -> Metrics:
        if self.settings.normalize_advantages:
            batch = batch._replace(advantages=standardize(batch.advantages))
        metrics = self._improve_policy(batch)
        if self.settings.has_critic:
            metrics |= mean_metrics(
                [self._fit_critic(*part) for part in self.split(batch, version)]
            )
        return metrics

    def _improve_policy(self, batch: Batch) -> Metrics:
        """Conjugate gradients give the direction, and a line search the length."""
        algorithm, target_kl = self.replica.algorithm, self.settings.target_kl
        old_logits, kl = self._update_normalizer(batch)
        loss = algorithm.loss(batch, outputs := self.replica.outputs(batch))
        algorithm.log("entropy", outputs.entropy)
        fisher = self._fisher(batch, outputs.logits.detach())
        step = natural_step(-self._gradient(loss), fisher, target_kl - kl)
        metrics = mean_metrics([self.replica.take_logged()]) | {"kl": kl}
        with torch.no_grad():
            start = [parameter.clone() for parameter in self._policy]
            for halvings in range(_HALVINGS):
                self._move(start, step / 2**halvings)
                improved = algorithm.loss(batch, outputs := self.replica.outputs(batch)) < loss
                logged, kl = self.replica.take_logged(), self._kl(old_logits, outputs)
                if improved and kl <= KL_SLACK * target_kl:
                    return metrics | mean_metrics([logged]) | {"kl": kl}
            self._move(start, torch.zeros_like(step))
        return metrics

    @torch.no_grad()
    def _update_normalizer(self, batch: Batch) -> tuple[Tensor, float]:
        """Updates the normaliser as far as half of the KL budget allows.

        Returns the logits from before the update, and the KL from them.
        """
        normalizer, old_logits = self.model.normalizer, self.replica.outputs(batch).logits
        if not self.settings.normalize_observations:
            return old_logits, 0.0
        start = deepcopy(normalizer)
        self.statistics.add_observations(self._measurements)
        end = deepcopy(normalizer)
        for halvings in range(1, _NORMALIZER_HALVINGS):
            kl = self._kl(old_logits, self.replica.outputs(batch))
            if kl <= self.settings.target_kl / 2:
                return old_logits, kl
            normalizer.blend(start, end, 0.5**halvings)
        normalizer.blend(start, end, 0.0)
        return old_logits, 0.0

    def _kl(self, old_logits: Tensor, outputs: Outputs) -> float:
        return float(self.model.actor.kl(old_logits, outputs.logits).mean())

    def _fisher(self, batch: Batch, logits: Tensor) -> Product:
        """A function that multiplies a vector by the damped Hessian of the mean KL."""
        order = torch.randperm(len(logits), generator=torch.Generator().manual_seed(0))
        some = order[:_CURVATURE_SAMPLES].to(self.device)
        with cpu_threads(1):
            moved = self.replica.outputs(batch.select(some)).logits
        kl = self.model.actor.kl(logits[some], moved).mean()
        gradient = self._gradient(kl, create_graph=True)
        return lambda v: self._gradient(gradient.dot(v)).add_(v, alpha=self.settings.damping)

    def _gradient(self, scalar: Tensor, *, create_graph: bool = False) -> Tensor:
        parts = torch.autograd.grad(
            scalar,
            self._policy,
            retain_graph=True,
            create_graph=create_graph,
            materialize_grads=True,
        )
        return torch.cat([part.flatten() for part in parts])

    def _move(self, start: list[Tensor], step: Tensor) -> None:
        parts = step.split([origin.numel() for origin in start])
        for parameter, origin, part in zip(self._policy, start, parts, strict=True):
            torch.add(origin, part.view(origin.shape), out=parameter)

    def _critic_step(self, *fields: Tensor) -> dict[str, Tensor]:
        """The policy gets no gradient here, so the optimiser leaves it where it is."""
        self.replica.flat.gradient.zero_()
        loss = self.replica.outputs(Batch(*fields)).critic_loss.mean()
        (self.settings.value_weight * loss).backward()
        return {"critic_loss": loss.detach(), "grad_norm": self.optimizer.step()}


def natural_step(gradient: Tensor, fisher: Product, kl: float) -> Tensor:
    """The step with the largest first-order gain among those whose second-order KL is `kl`."""
    direction = conjugate_gradient(fisher, gradient)
    curvature = direction.dot(fisher(direction))
    return direction * (2 * kl / curvature).sqrt() if curvature > 0 else torch.zeros_like(gradient)


def conjugate_gradient(product: Product, target: Tensor, iterations: int = 10) -> Tensor:
    """Approximately solves product(x) = target, for a symmetric positive definite product."""
    solution, residual, direction = torch.zeros_like(target), target, target
    first_error = error = target.dot(target)
    for _ in range(iterations):
        if error <= 1e-12 * first_error:
            break
        image = product(direction)
        size = error / direction.dot(image)
        solution, residual = solution + size * direction, residual - size * image
        error, last_error = residual.dot(residual), error
        direction = residual + error / last_error * direction
    return solution
