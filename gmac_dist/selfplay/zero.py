"""AlphaGo Zero: one network guides the search, and learns from the search's games."""

from dataclasses import dataclass, field

import numpy as np

from gmac_dist.engine.job import Chunks, Collected, Metrics
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.selfplay.base import GameCollector, GameRule, GameSetup, tested_side
from gmac_dist.selfplay.games import State
from gmac_dist.selfplay.players import draw_moves, evaluator_for
from gmac_dist.selfplay.positions import Positions
from gmac_dist.selfplay.tree import NO_NODE, Forest, most_visited

_NOISE_TOTAL = 10  # Of the Dirichlet's parameters. AlphaGo Zero's 0.03 on 361 points is about that.


class ZeroRule(GameRule):
    def __init__(self, setup: GameSetup, device: str) -> None:
        super().__init__(setup, device, trained=["zero"])

    def update(self, chunks: Chunks, version: int, lr: float, steps: int = 0) -> Metrics:
        return self.replay("zero", Positions.joined([c.payload for _, c in chunks]), version, lr)


@dataclass
class _OngoingGame:
    """The game that is in progress in one environment."""

    env_id: int
    generator: np.random.Generator
    number: int
    state: State
    tested_side: int | None
    policies: list[np.ndarray] = field(default_factory=list)  # Of the moves so far.


class ZeroCollector(GameCollector):
    def assign(self, env_ids: range, generation: int) -> None:
        super().assign(env_ids, generation)
        evaluator = evaluator_for(self.game, self.team, self.settings, self.generators[0])
        self._forest = Forest(self.game, evaluator, self.settings.c_puct)
        self._games = [
            self._new_game(*pair, 0) for pair in zip(env_ids, self.generators, strict=True)
        ]
        self._roots = np.full(len(env_ids), NO_NODE)

    def collect(self, watch: Stopwatch) -> Collected:
        finished, endings = [], []
        for step in range(self.settings.rollout):
            self._move()
            watch.lap("search")
            for row, game in enumerate(self._games):
                if not game.state.is_terminal():
                    continue
                if game.tested_side is None:
                    finished.append((game.env_id, self._positions(game)))
                else:
                    endings.append(self.scored(game.state, game.tested_side, step, game.env_id))
                self._games[row] = self._new_game(game.env_id, game.generator, game.number + 1)
        in_env_order = [positions for _, positions in sorted(finished, key=lambda pair: pair[0])]
        payload = Positions.joined([Positions.none(self.game), *in_env_order])
        watch.lap("search")
        steps = self.settings.rollout * len(self.env_ids)
        return Collected(self.env_ids, steps, payload, self.notes(endings))

    def _move(self) -> None:
        """One move of the agent's in every game."""
        settings, forest, games = self.settings, self._forest, self._games
        if len(bare := np.flatnonzero(self._roots == NO_NODE)):
            self._roots[bare] = forest.plant([games[row].state for row in bare])
        for game, root in zip(games, self._roots, strict=True):
            if game.tested_side is None:
                count = len(game.state.legal_actions())
                alphas = np.full(count, settings.dirichlet or _NOISE_TOTAL / count)
                forest.mix_into_priors(root, game.generator.dirichlet(alphas), settings.noise_share)

        visits, means = forest.search(self._roots, settings.simulations)
        testing = np.array([game.tested_side is not None for game in games])
        opening = np.array([len(game.policies) < settings.sampled_moves for game in games])
        drawn = draw_moves(visits, self.generators)
        moves = np.where(opening & ~testing, drawn, most_visited(visits, means)).tolist()
        self._roots = np.where(testing, NO_NODE, forest.below(self._roots, moves))
        for game, move, counts in zip(games, moves, visits, strict=True):
            game.policies.append((counts / counts.sum()).astype(np.float16))
            game.state.apply_action(move)
            self._let_opponent_move(game)

    def _new_game(self, env_id: int, generator: np.random.Generator, number: int) -> _OngoingGame:
        game = _OngoingGame(
            env_id, generator, number, self.game.start(), tested_side(env_id, number)
        )
        self._let_opponent_move(game)
        over = game.state.is_terminal()  # As in a game that the first move can win.
        return self._new_game(env_id, generator, number + 1) if over else game

    def _let_opponent_move(self, game: _OngoingGame) -> None:
        state, side = game.state, game.tested_side
        while side is not None and state.current_player() == 1 - side:
            state.apply_action(*self.opponent([state], [game.generator]))

    def _positions(self, game: _OngoingGame) -> Positions:
        states = self.game.replay(game.state.history())
        results = [self.game.result(game.state)] * len(states)
        return Positions.of(self.game, states, np.array(game.policies), results)
