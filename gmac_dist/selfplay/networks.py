"""The policy and value networks for board games."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gmac_dist.engine.capture import captured
from gmac_dist.engine.flat import FlatModel
from gmac_dist.errors import TrainingError
from gmac_dist.networks.network import Network, export_weights, restore_weights, seeded
from gmac_dist.networks.torsos import Permute, Residual, orthogonal
from gmac_dist.selfplay.games import Boards, Game
from gmac_dist.selfplay.settings import GameSettings

OPPONENT_POOL = tuple(f"elder{number}" for number in range(4))
"""The names of the past policies that AlphaGo plays against. Checkpoints store them."""
_HEAD_FEATURES = 8  # Per cell, and at least `_HIDDEN` in all.
_HIDDEN = 64
_BATCH_STEP = 16  # Libraries set themselves up anew for every batch size.


class BoardNetwork(Network):
    """A policy head, a value head or both, on a residual tower or, if `fast`, on one layer."""

    def __init__(self, game: Game, settings: GameSettings, *heads: str, fast: bool = False) -> None:
        super().__init__()
        self.torso, features = _fast_torso(game) if fast else _tower(game, settings)
        self.convolutional = not fast
        self.policy = self.value = None
        if "policy" in heads:
            self.policy = orthogonal(nn.Linear(features, game.actions), gain=0.1)
        if "value" in heads:
            hidden, last = nn.Linear(features, _HIDDEN), nn.Linear(_HIDDEN, 1)
            self.value = nn.Sequential(orthogonal(hidden), nn.ReLU(True), orthogonal(last, 0.1))

    def forward(self, planes: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [N, A], and the value [N] for the player to move.

        Without the head, all legal moves are alike, or the value is zero.
        """
        features = self.run_torso(self.torso, planes)
        logits = self.policy(features) if self.policy else features.new_zeros(legal.shape)
        values = self.value(features)[:, 0] if self.value else features.new_zeros(len(legal))
        return torch.where(legal, logits, -1e9).log_softmax(-1), values.tanh()


class Reader:
    """Runs a network on boards, without gradient."""

    def __init__(self, network: BoardNetwork) -> None:
        self._forward = captured(network, network)
        self._on_gpu = network.device.type == "cuda"

    @torch.no_grad()
    def __call__(self, boards: Boards) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each move, and the value for the player to move."""
        count = len(boards.legal)
        step = max(_BATCH_STEP, 1 << (count - 1).bit_length()) if self._on_gpu else _BATCH_STEP
        size = count if count == 1 else math.ceil(count / step) * step
        padded = (part.take(np.arange(size), 0, mode="clip") for part in boards)
        outputs = self._forward(*map(torch.from_numpy, padded))
        log_probs, values = (output.cpu().numpy()[:count] for output in outputs)
        if not math.isfinite(log_probs.sum() + values.sum()):
            raise TrainingError("Training diverged: the network gives NaN. Try a lower --lr.")
        return np.exp(log_probs), values


class Team:
    """All networks of a recipe, by name. Each has its own flat array, so it can train alone."""

    def __init__(
        self, game: Game, settings: GameSettings, device: str, precision: str, eager: bool = False
    ) -> None:
        with seeded(settings.seed):
            if settings.recipe == "zero":
                networks = {"zero": BoardNetwork(game, settings, "policy", "value")}
            else:
                policies = ("prior", "improved", *OPPONENT_POOL)
                networks = {name: BoardNetwork(game, settings, "policy") for name in policies}
                networks["rollout"] = BoardNetwork(game, settings, "policy", fast=True)
                networks["value"] = BoardNetwork(game, settings, "value")
        self.networks = {name: each.place(device, precision) for name, each in networks.items()}
        for network in networks.values():
            network.capturable = not eager
        self.flats = {name: FlatModel(network) for name, network in networks.items()}
        self.readers = {name: Reader(network) for name, network in networks.items()}
        self._all, first = nn.ModuleDict(networks), next(iter(networks.values()))
        self.device, self.precision = first.device, first.torso_dtype

    def weights(self) -> np.ndarray:
        return torch.cat([flat.values for flat in self.flats.values()]).cpu().numpy()

    def load(self, weights: np.ndarray) -> None:
        ends = np.cumsum([len(flat.values) for flat in self.flats.values()])
        for flat, values in zip(self.flats.values(), np.split(weights, ends[:-1]), strict=True):
            flat.load(values)

    def copy(self, source: str, *targets: str) -> None:
        for target in targets:
            self.flats[target].values.copy_(self.flats[source].values)

    def export(self) -> dict[str, np.ndarray]:
        return export_weights(self._all)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        restore_weights(self._all, arrays)


def _tower(game: Game, settings: GameSettings) -> tuple[nn.Module, int]:
    (height, width, planes), channels = game.shape, settings.channels
    narrow = max(_HEAD_FEATURES, _HIDDEN // (height * width))
    tower = nn.Sequential(
        Permute(0, 3, 1, 2),
        orthogonal(nn.Conv2d(planes, channels, 3, padding=1)),
        *(Residual(channels) for _ in range(settings.blocks)),
        nn.ReLU(True),
        orthogonal(nn.Conv2d(channels, narrow, 1)),
        nn.ReLU(True),
        Permute(0, 2, 3, 1),
        nn.Flatten(),
    )
    tower.to(memory_format=torch.channels_last)
    return tower, narrow * height * width


def _fast_torso(game: Game) -> tuple[nn.Module, int]:
    hidden = orthogonal(nn.Linear(math.prod(game.shape), _HIDDEN))
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(True)), _HIDDEN
