"""TRPO (Schulman et al. 2015): the best step for the policy within a KL bound, then the critic."""

from collections.abc import Callable

import torch
from torch import Tensor

from gmac_dist.actor_critic.rules.rollouts import TrainOnRollouts
from gmac_dist.actor_critic.setup import Setup
from gmac_dist.agent.loss import Samples
from gmac_dist.agent.torsos import TwinTorsos
from gmac_dist.rl.natural_gradient import natural_step
from gmac_dist.rl.objectives import standardize
from gmac_dist.training.seams import Metrics

KL_SLACK = 1.5  # The step aims at the target, by a quadratic model that is not exact.
_HALVINGS = 10
_CURVATURE_SAMPLES = 256  # Enough to measure the Fisher matrix, as the line search sees them all.


class TrustRegion(TrainOnRollouts):
    def __init__(self, setup: Setup, device: str) -> None:
        super().__init__(setup, device)
        assert isinstance(self.model.torso, TwinTorsos)
        self._torsos = self.model.torso
        both = (*self._torsos.actor.parameters(), *self.model.actor.parameters())
        self._policy = [parameter for parameter in both if parameter.requires_grad]
        self._fit_critic = self.replica.graphed(self._critic_step)

    def learn(self, samples: Samples, version: int) -> Metrics:
        if self.settings.normalize_advantages:
            samples = samples._replace(advantages=standardize(samples.advantages))
        metrics = self._improve_policy(samples)
        if not self.settings.has_critic:
            return metrics
        parts = self.split(samples, version)
        steps = [self._fit_critic(part.observations, part.targets)[0] for part in parts]
        loss, norm = torch.stack(steps).mean(0).tolist()
        return metrics | {"critic_loss": loss, "grad_norm": norm}

    def _improve_policy(self, samples: Samples) -> Metrics:
        actor, settings = self.model.actor, self.settings

        def assess() -> tuple[Tensor, Tensor, Tensor]:
            features = self.model(samples.observations, self._torsos.actor)
            log_probs, entropy = actor.assess(features, samples.actions)
            ratios = (log_probs - samples.log_probs).clamp(-20, 20).exp()
            gain = (ratios * samples.advantages + settings.entropy_weight * entropy).mean()
            return gain, entropy.mean().detach(), features

        gain, entropy, features = assess()
        old, before = actor.logits(features).detach(), float(gain.detach())
        step = natural_step(self._gradient(gain), self._fisher(samples, old), settings.target_kl)
        metrics = {"policy_loss": -before, "entropy": float(entropy), "kl": 0.0}
        with torch.no_grad():
            start = [parameter.clone() for parameter in self._policy]
            for halvings in range(_HALVINGS):
                self._move(start, step / 2**halvings)
                gain, _, features = assess()
                kl = float(actor.kl_from(old, features).mean())
                if gain > before and kl <= KL_SLACK * settings.target_kl:
                    return metrics | {"policy_loss": -float(gain), "kl": kl}
            self._move(start, torch.zeros_like(step))
        return metrics

    def _fisher(self, samples: Samples, old: Tensor) -> Callable[[Tensor], Tensor]:
        """The product with the damped Hessian of the mean KL."""
        order = torch.randperm(len(old), generator=torch.Generator().manual_seed(0))
        some = order[:_CURVATURE_SAMPLES].to(self.device)
        features = self.model(samples.observations[some], self._torsos.actor)
        slope = self._gradient(self.model.actor.kl_from(old[some], features).mean(), again=True)
        return lambda v: self._gradient(slope.dot(v)).add_(v, alpha=self.settings.damping)

    def _gradient(self, scalar: Tensor, *, again: bool = False) -> Tensor:
        parts = torch.autograd.grad(
            scalar, self._policy, retain_graph=True, create_graph=again, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts])

    def _move(self, start: list[Tensor], step: Tensor) -> None:
        parts = step.split([origin.numel() for origin in start])
        for parameter, origin, part in zip(self._policy, start, parts, strict=True):
            torch.add(origin, part.view(origin.shape), out=parameter)

    def _critic_step(self, observations: Tensor, targets: Tensor) -> tuple[Tensor]:
        """The policy gets no gradient here, so the optimiser leaves it where it is."""
        self.replica.flat.gradient.zero_()
        features = self.model(observations, self._torsos.critic)
        loss = self.model.critic_loss(features, targets).mean()
        (self.settings.value_weight * loss).backward()
        return (torch.stack([loss.detach(), self.optimizer.step()]),)
