"""AlphaGo (Silver et al. 2016): imitation, then policy gradient, then a value network."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gmac_dist.engine.job import Chunks, Collected, Metrics
from gmac_dist.engine.messages import WITH_THE_CHUNK, EpisodeEnd, Weights
from gmac_dist.engine.metering import Stopwatch
from gmac_dist.selfplay.base import GameCollector, GameRule, GameSetup, tested_side
from gmac_dist.selfplay.games import State
from gmac_dist.selfplay.networks import OPPONENT_POOL
from gmac_dist.selfplay.players import (
    Match,
    Player,
    in_turn_order,
    play_out,
    policy_player,
    random_player,
    search_player,
)
from gmac_dist.selfplay.positions import Positions
from gmac_dist.selfplay.settings import GameSettings

_UPDATES_PER_OPPONENT = 20
_UPDATES_PER_SEARCH_TEST = 32  # A game with search costs as much as hundreds without.
_REINFORCE_RATE = 0.2  # Of the learning rate. Game results are far noisier than recorded moves.


class Stage(Enum):
    IMITATION = auto()
    REINFORCE = auto()
    VALUE = auto()

    @classmethod
    def at(cls, steps: int, settings: GameSettings) -> "Stage":
        if steps < settings.imitation_steps:
            return cls.IMITATION
        in_time = steps < settings.imitation_steps + settings.reinforce_steps
        return cls.REINFORCE if in_time else cls.VALUE


class StagePositions(NamedTuple):
    stage: Stage
    positions: Positions


class AlphaGoRule(GameRule):
    def __init__(self, setup: GameSetup, device: str) -> None:
        super().__init__(setup, device, trained=["prior", "rollout", "improved", "value"])
        self._stage = Stage.IMITATION

    def update(self, chunks: Chunks, version: int, lr: float, steps: int = 0) -> Metrics:
        self._stage = chunks[0][1].payload.stage
        positions = Positions.joined([chunk.payload.positions for _, chunk in chunks])
        if self._stage is Stage.IMITATION:
            return self._imitate(positions, version, lr)
        if self._stage is Stage.REINFORCE:
            return self._reinforce(positions, version, lr)
        return self.replay("value", positions, version, lr)

    def diagnose(self) -> Metrics:
        return {"stage": self._stage.value}

    def _imitate(self, positions: Positions, version: int, lr: float) -> Metrics:
        order = self.generator(version).permutation(positions.size)
        count = math.ceil(positions.size / self.settings.minibatch)
        minibatches = list(map(positions.select, np.array_split(order, count)))
        self.fit("rollout", minibatches, lr)
        metrics = self.fit("prior", minibatches, lr)
        self.team.copy("prior", "improved", *OPPONENT_POOL)
        return metrics

    def _reinforce(self, positions: Positions, version: int, lr: float) -> Metrics:
        """Imitating each move with the result as its weight is the policy gradient."""
        weighted = positions._replace(policies=positions.policies * positions.results[:, None])
        metrics = self.fit("improved", [weighted] if positions.size else [], lr * _REINFORCE_RATE)
        turn, rest = divmod(version, _UPDATES_PER_OPPONENT)
        if not rest:
            self.team.copy("improved", OPPONENT_POOL[turn % len(OPPONENT_POOL)])
        return metrics


class AlphaGoCollector(GameCollector):
    """A chunk is one whole game in every environment."""

    def __init__(self, setup: GameSetup, device: str) -> None:
        super().__init__(setup, device)
        readers = self.team.readers.items()
        self._players = {name: policy_player(self.game, reader) for name, reader in readers}

    def load(self, weights: Weights) -> None:
        super().load(weights)
        self._version, self._stage = weights.version, Stage.at(weights.steps, self.settings)

    def collect(self, watch: Stopwatch) -> Collected:
        play, tested = {
            Stage.IMITATION: (self._recorded_games, self._players["prior"]),
            Stage.REINFORCE: (self._games_against_pool, self._players["improved"]),
            Stage.VALUE: (self._value_games, search_player(self.game, self.team, self.settings)),
        }[self._stage]
        moves, positions = play()
        endings = self._test(tested)
        watch.lap("search")
        steps = moves + sum(ending.length for ending in endings)
        notes = self.notes(endings)
        if self._stage is not Stage.VALUE:  # A bare policy's scores say nothing of the search.
            notes.unscored, self.unscored = self.env_ids, set(self.env_ids)
        return Collected(self.env_ids, steps, StagePositions(self._stage, positions), notes)

    def _recorded_games(self) -> tuple[int, Positions]:
        records = self.setup.records
        assert records is not None
        games = [records.game(int(g.integers(records.games))) for g in self.generators]
        turns = [(state, move, 0.0) for game in games for state, move in self._turns(game)]
        return len(turns), self._positions(turns)

    def _games_against_pool(self) -> tuple[int, Positions]:
        past_policy = self._players[OPPONENT_POOL[self._version % len(OPPONENT_POOL)]]
        sides = [(env_id + self._version // len(OPPONENT_POOL)) % 2 for env_id in self.env_ids]
        ends = self._play(
            [in_turn_order(self._players["improved"], past_policy, side) for side in sides]
        )
        turns = [
            (state, move, self.game.result(end))
            for end, side in zip(ends, sides, strict=True)
            for state, move in self._turns(end.history())
            if state.current_player() == side
        ]
        return sum(len(end.history()) for end in ends), self._positions(turns)

    def _value_games(self) -> tuple[int, Positions]:
        """The imitation policy, one random move, and then the improved policy to the end.

        Only the position after the random move is kept, as all of one game's share its result.
        """
        openings = self._play([[self._players["prior"]] * 2] * len(self.env_ids))
        starts = []
        for opening, generator in zip(openings, self.generators, strict=True):
            states = self.game.replay(opening.history())
            state = states[generator.integers(len(states))]
            starts.append(state.child(*random_player([state], [generator])))
        ends = self._play([[self._players["improved"]] * 2] * len(self.env_ids), starts)
        pairs = zip(starts, ends, strict=True)
        turns = [
            (s, s.legal_actions()[0], self.game.result(e)) for s, e in pairs if s.legal_actions()
        ]
        return sum(len(end.history()) for end in ends), self._positions(turns)

    def _test(self, player: Player) -> list[EpisodeEnd]:
        number, rest = self._version, 0
        if self._stage is Stage.VALUE:
            number, rest = divmod(self._version, _UPDATES_PER_SEARCH_TEST)
        tests = [
            (
                env_id,
                side,
                Match(self.game.start(), generator, in_turn_order(player, self.opponent, side)),
            )
            for env_id, generator in zip(self.env_ids, self.generators, strict=True)
            if not rest and (side := tested_side(env_id, number)) is not None
        ]
        play_out([match for _, _, match in tests])
        return [
            self.scored(match.state, side, WITH_THE_CHUNK, env_id) for env_id, side, match in tests
        ]

    def _play(
        self, players: Sequence[Sequence[Player]], starts: Sequence[State] = ()
    ) -> list[State]:
        """One game in each environment. Returns their last states."""
        states = [state.clone() for state in starts] or [self.game.start() for _ in self.env_ids]
        play_out(list(map(Match, states, self.generators, players)))
        return states

    def _turns(self, moves: list[int]) -> Iterable[tuple[State, int]]:
        return zip(self.game.replay(moves), moves, strict=True)

    def _positions(self, turns: list[tuple[State, int, float]]) -> Positions:
        """From each state with its move, and its game's result."""
        if not turns:
            return Positions.none(self.game)
        states, moves, results = zip(*turns, strict=True)
        chosen = np.array(moves)[:, None] == np.arange(self.game.actions)
        return Positions.of(self.game, states, chosen, results)
