"""Simulations per second of gmac-dist's tree search and of OpenSpiel's Python search.

    pip install -c constraints.txt -e '.[selfplay]'
    python benchmarks/search.py

Both run on one core, with the same network in the same precision, the same PUCT constant and the
same simulations per move, from the same positions. OpenSpiel's asks the network once per leaf, as
its own AlphaZero does, and searches one game at a time.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from open_spiel.python.algorithms import mcts

from gmac_dist.machine import cpu_name, keep_freed_memory
from gmac_dist.selfplay.job import GameJob
from gmac_dist.selfplay.players import search_player
from gmac_dist.selfplay.settings import GameRequest


class NetworkEvaluator(mcts.Evaluator):
    def __init__(self, game, reader) -> None:
        self._game, self._reader, self.known = game, reader, {}

    def evaluate(self, state) -> np.ndarray:
        value = self._read(state)[1][0]
        return np.array([-value, value] if state.current_player() else [value, -value])

    def prior(self, state) -> list[tuple[int, float]]:
        priors = self._read(state)[0][0].tolist()
        return [(move, priors[move]) for move in state.legal_actions()]

    def _read(self, state):
        if (key := state.history_str()) not in self.known:
            self.known[key] = self._reader(self._game.encode([state]))
        return self.known[key]


def openings(game, count: int) -> list:
    generator, states = np.random.default_rng(0), [game.start() for _ in range(count)]
    for state in states:
        for _ in range(generator.integers(4)):
            state.apply_action(generator.choice(state.legal_actions()))
    return states


def moves_per_second(
    search: Callable[[list], object], batches: list[list], seconds: float
) -> float:
    search(batches[0])
    began, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        search(batches[done % len(batches)])
        done += 1
    return done * len(batches[0]) / elapsed


def compare(name: str, seconds: float) -> None:
    job = GameJob.of(GameRequest.parse({"game": name}))
    game, settings, team = job.game, job.settings, job.team("cpu")
    evaluator, states = NetworkEvaluator(game, team.readers["zero"]), openings(game, 128)
    options = {"solve": False, "child_selection_fn": mcts.SearchNode.puct_value}
    bot = mcts.MCTSBot(game.rules, settings.c_puct, settings.simulations, evaluator, **options)
    ours, generators = search_player(game, team, settings), [np.random.default_rng(0)]

    def theirs(states: list) -> None:
        evaluator.known.clear()
        bot.step(*states)

    singly = [[state] for state in states]
    rates = {
        "OpenSpiel's Python search": moves_per_second(theirs, singly, seconds),
        "gmac-dist, 1 game": moves_per_second(lambda s: ours(s, generators), singly, seconds),
        "gmac-dist, 128 games": moves_per_second(lambda s: ours(s, generators), [states], seconds),
    }
    for system, rate in rates.items():
        lead = rate / next(iter(rates.values()))
        print(f"{name:20}{system:28}{rate * settings.simulations:9,.0f} simulations/s {lead:6.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "games", nargs="*", default=["tic_tac_toe", "connect_four", "go(board_size=7)"]
    )
    parser.add_argument("--seconds", type=float, default=2, help="to measure each system (2)")
    arguments = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    print(f"1 core of {cpu_name()}")
    for name in arguments.games:
        compare(name, arguments.seconds)


if __name__ == "__main__":
    main()
