"""AlphaGo Zero: one network guides the search, and learns from the search's games."""

from dataclasses import dataclass, field

import numpy as np

from gmac_dist.selfplay.collector import GameCollector, tested_side
from gmac_dist.selfplay.games import State
from gmac_dist.selfplay.players import draw_moves, judge_for
from gmac_dist.selfplay.positions import Positions
from gmac_dist.selfplay.rule import GameRule
from gmac_dist.selfplay.setup import GameSetup
from gmac_dist.selfplay.tree import NO_NODE, Forest, most_visited
from gmac_dist.training.seams import Batch, Collected, Metrics
from gmac_dist.training.timing import Stopwatch

_NOISE_TOTAL = 10  # Of the Dirichlet's parameters. AlphaGo Zero's 0.03 on 361 points is about that.


class ZeroRule(GameRule):
    def __init__(self, setup: GameSetup, device: str) -> None:
        super().__init__(setup, device, trained=["zero"])

    def update(self, batch: Batch, version: int, lr: float) -> Metrics:
        return self.replay("zero", Positions.joined([c.payload for _, c in batch]), version, lr)


@dataclass
class _Table:
    """A slot's game in progress."""

    slot: int
    generator: np.random.Generator
    number: int
    state: State
    tested_side: int | None
    policies: list[np.ndarray] = field(default_factory=list)  # Of the moves so far.


class ZeroCollector(GameCollector):
    def assign(self, slots: range, generation: int) -> None:
        super().assign(slots, generation)
        judge = judge_for(self.game, self.team, self.settings, self.generators[0])
        self._forest = Forest(self.game, judge, self.settings.c_puct)
        self._tables = [
            self._new_table(*pair, 0) for pair in zip(slots, self.generators, strict=True)
        ]
        self._roots = np.full(len(slots), NO_NODE)

    def collect(self, watch: Stopwatch) -> Collected:
        games, endings = [], []
        for step in range(self.settings.rollout):
            self._move()
            watch.lap("search")
            for row, table in enumerate(self._tables):
                if not table.state.is_terminal():
                    continue
                if table.tested_side is None:
                    games.append((table.slot, self._positions(table)))
                else:
                    endings.append(self.scored(table.state, table.tested_side, step, table.slot))
                self._tables[row] = self._new_table(table.slot, table.generator, table.number + 1)
        in_slot_order = [positions for _, positions in sorted(games, key=lambda game: game[0])]
        payload = Positions.joined([Positions.none(self.game), *in_slot_order])
        watch.lap("search")
        return Collected(self.settings.rollout * len(self.slots), payload, self.notes(endings))

    def _move(self) -> None:
        """One move of the agent's in every game."""
        settings, forest, tables = self.settings, self._forest, self._tables
        if len(bare := np.flatnonzero(self._roots == NO_NODE)):
            self._roots[bare] = forest.plant([tables[row].state for row in bare])
        for table, root in zip(tables, self._roots, strict=True):
            if table.tested_side is None:
                count = len(table.state.legal_actions())
                alphas = np.full(count, settings.dirichlet or _NOISE_TOTAL / count)
                forest.mix_into_priors(
                    root, table.generator.dirichlet(alphas), settings.noise_share
                )

        visits, means = forest.search(self._roots, settings.simulations)
        testing = np.array([table.tested_side is not None for table in tables])
        opening = np.array([len(table.policies) < settings.sampled_moves for table in tables])
        drawn = draw_moves(visits, self.generators)
        moves = np.where(opening & ~testing, drawn, most_visited(visits, means)).tolist()
        self._roots = np.where(testing, NO_NODE, forest.below(self._roots, moves))
        for table, move, counts in zip(tables, moves, visits, strict=True):
            table.policies.append((counts / counts.sum()).astype(np.float16))
            table.state.apply_action(move)
            self._let_opponent_move(table)

    def _new_table(self, slot: int, generator: np.random.Generator, number: int) -> _Table:
        table = _Table(slot, generator, number, self.game.start(), tested_side(slot, number))
        self._let_opponent_move(table)
        over = table.state.is_terminal()  # As in a game that the first move can win.
        return self._new_table(slot, generator, number + 1) if over else table

    def _let_opponent_move(self, table: _Table) -> None:
        state, side = table.state, table.tested_side
        while side is not None and state.current_player() == 1 - side:
            state.apply_action(*self.opponent([state], [table.generator]))

    def _positions(self, table: _Table) -> Positions:
        states = self.game.replay(table.state.history())
        results = [self.game.result(table.state)] * len(states)
        return Positions.of(self.game, states, np.array(table.policies), results)
