"""What both recipes share at the learner: a step for one network, and replay from a window."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gmac_dist.rl.noise import Purpose
from gmac_dist.selfplay.positions import Positions, Window
from gmac_dist.selfplay.setup import GameSetup
from gmac_dist.training.graphs import graphed
from gmac_dist.training.optimizer import Optimizer
from gmac_dist.training.seams import Metrics, UpdateRule

METRICS = ("policy_loss", "value_loss", "entropy", "grad_norm")
_REPLAYED = ("zero", "value")  # The networks whose minibatches come from the window.


class GameRule(UpdateRule):
    def __init__(self, setup: GameSetup, device: str, trained: Iterable[str]) -> None:
        self.settings, self.team = setup.settings, setup.team(device)
        self.device, self.precision = self.team.device, self.team.precision
        self._window = Window(setup.game, self.settings.window)
        self._optimizers = {
            name: Optimizer(self.team.flats[name], self.settings) for name in trained
        }
        self._steps = {
            name: graphed(
                partial(self._descend, name),
                self.team.networks[name],
                fixed_shapes=name in _REPLAYED,
            )
            for name in self._optimizers
        }
        self.parts = {"model": self.team, "window": self._window}
        self.parts |= {f"optimizer-{name}": each for name, each in self._optimizers.items()}

    def weights(self) -> np.ndarray:
        return self.team.weights()

    def generator(self, version: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, version, Purpose.MINIBATCH, 1])

    def replay(self, name: str, new: Positions, version: int, lr: float) -> Metrics:
        """Add positions to the window, and train on `reuse` times as many from it."""
        self._window.add(new)
        size, generator = self.settings.minibatch, self.generator(version)
        count = math.ceil(new.size * self.settings.reuse / size)
        return self.fit(name, (self._window.sample(size, generator) for _ in range(count)), lr)

    def fit(self, name: str, minibatches: Iterable[Positions], lr: float) -> Metrics:
        """One step for each minibatch. Returns the means of those `METRICS` that apply."""
        self._optimizers[name].lr.fill_(lr)
        steps = [self._steps[name](*map(torch.from_numpy, part))[0] for part in minibatches]
        if not steps:
            return {}
        means = dict(zip(METRICS, torch.stack(steps).mean(0).tolist(), strict=True))
        network = self.team.networks[name]
        heads = {
            "policy_loss": network.policy,
            "entropy": network.policy,
            "value_loss": network.value,
        }
        return {metric: mean for metric, mean in means.items() if heads.get(metric, True)}

    def _descend(
        self, name: str, planes: Tensor, legal: Tensor, policies: Tensor, results: Tensor
    ) -> tuple[Tensor]:
        """AlphaGo Zero's loss. A network with one head learns only its half of it."""
        flat = self.team.flats[name]
        torch.mul(flat.parameters, 2 * self.settings.weight_decay, out=flat.gradient)
        log_probs, values = self.team.networks[name](planes.float(), legal)
        policy_loss = -(policies * log_probs).sum(1).mean()
        value_loss = (results - values).square().mean()
        (policy_loss + value_loss).backward()
        with torch.no_grad():
            entropy = -(log_probs.exp() * log_probs).sum(1).mean()
            return (torch.stack([policy_loss, value_loss, entropy, self._optimizers[name].step()]),)
