"""What both self-play recipes share: their setup, collector and update rule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gmac_dist.engine.capture import captured
from gmac_dist.engine.job import Collector, Metrics, UpdateRule
from gmac_dist.engine.messages import EpisodeEnd, Notes, Weights
from gmac_dist.engine.optimizer import Optimizer
from gmac_dist.rl.noise import Purpose
from gmac_dist.selfplay.games import Game, State
from gmac_dist.selfplay.networks import Team
from gmac_dist.selfplay.players import openspiel_player
from gmac_dist.selfplay.positions import Positions, ReplayBuffer
from gmac_dist.selfplay.records import Records
from gmac_dist.selfplay.settings import GameSettings

TEST_EVERY = 8
"""One game in this many is against OpenSpiel's search. It is scored, and not trained on."""
METRICS = ("policy_loss", "value_loss", "entropy", "grad_norm")
_REPLAYED = ("zero", "value")  # The networks whose minibatches come from the replay buffer.


@dataclass(frozen=True)
class GameSetup:
    settings: GameSettings
    game: Game
    precision: str
    records: Records | None = None
    eager: bool = False

    def team(self, device: str) -> Team:
        return Team(self.game, self.settings, device, self.precision, self.eager)

    def generators(self, env_ids: range, generation: int) -> list[np.random.Generator]:
        """Randomness belongs to the environment, not to the worker."""
        return [
            np.random.default_rng([self.settings.seed, env_id, generation]) for env_id in env_ids
        ]


class GameCollector(Collector):
    def __init__(self, setup: GameSetup, device: str) -> None:
        self.setup, self.settings, self.game = setup, setup.settings, setup.game
        self.team = setup.team(device)
        self.device = self.team.device
        self.opponent = openspiel_player(setup.game, setup.settings.simulations)

    def assign(self, env_ids: range, generation: int) -> None:
        self.env_ids, self.generators = env_ids, self.setup.generators(env_ids, generation)
        self._started = False
        self.unscored = {env_id for env_id in env_ids if tested_side(env_id, 0) is not None}

    def load(self, weights: Weights) -> None:
        self.team.load(weights.values)

    def close(self) -> None:
        self.env_ids = range(0)

    def notes(self, endings: list[EpisodeEnd]) -> Notes:
        self.unscored -= {ending.slot for ending in endings}
        notes, self._started = Notes(endings, not self._started, list(self.unscored)), True
        return notes

    def scored(self, state: State, side: int, step: int, env_id: int) -> EpisodeEnd:
        """The end of a test game in which the agent was player `side`."""
        own_moves = sum(move.player == side for move in state.full_history())
        return EpisodeEnd(step, env_id, self.game.result_for(side, state), own_moves)


def tested_side(env_id: int, number: int) -> int | None:
    """The agent's side in an environment's game of that number, if that is a test game."""
    tests, rest = divmod(env_id + number, TEST_EVERY)
    return None if rest else tests % 2


class GameRule(UpdateRule):
    def __init__(self, setup: GameSetup, device: str, trained: Iterable[str]) -> None:
        self.settings, self.team = setup.settings, setup.team(device)
        self.device, self.precision = self.team.device, self.team.precision
        self._replay_buffer = ReplayBuffer(setup.game, self.settings.window)
        self._optimizers = {
            name: Optimizer(self.team.flats[name], self.settings) for name in trained
        }
        self._steps = {
            name: captured(
                partial(self._descend, name),
                self.team.networks[name],
                changes=self._optimizers[name].changes,
                fixed_shapes=name in _REPLAYED,
            )
            for name in self._optimizers
        }
        self.parts = {"model": self.team, "window": self._replay_buffer}
        self.parts |= {f"optimizer-{name}": each for name, each in self._optimizers.items()}

    def weights(self) -> np.ndarray:
        return self.team.weights()

    def generator(self, version: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, version, Purpose.MINIBATCH, 1])

    def replay(self, name: str, new: Positions, version: int, lr: float) -> Metrics:
        """Add positions to the replay buffer, and train on `reuse` times as many from it."""
        self._replay_buffer.add(new)
        size, generator = self.settings.minibatch, self.generator(version)
        count = math.ceil(new.size * self.settings.reuse / size)
        return self.fit(
            name, (self._replay_buffer.sample(size, generator) for _ in range(count)), lr
        )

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
