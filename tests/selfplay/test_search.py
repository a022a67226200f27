import math
import zlib

import numpy as np
import pytest

from gmac_dist.selfplay.games import find_game
from gmac_dist.selfplay.tree import Forest, most_visited


def after(game, moves):
    state = game.start()
    for move in moves:
        state.apply_action(move)
    return state


def knows_nothing(states, boards):
    return boards.legal / boards.legal.sum(1, keepdims=True), np.zeros(len(states))


def opinion(state):
    """Arbitrary, and always the same for a state."""
    generator = np.random.default_rng(zlib.crc32(state.history_str().encode()))
    priors = generator.random(state.num_distinct_actions()) * state.legal_actions_mask()
    return priors / priors.sum(), generator.uniform(-1, 1)


def opinionated(states, boards):
    return map(np.array, zip(*map(opinion, states), strict=True))


class SlowNode:
    """The paper's search, one node at a time."""

    def __init__(self, state):
        self.state, (self.priors, self.value) = state, opinion(state)
        self.visits, self.totals = np.zeros((2, len(self.priors)))
        self.children = {}

    def simulate(self, c):
        """Returns the leaf's value for the player to move here."""
        root, me = math.sqrt(max(1, self.visits.sum())), self.state.current_player()
        move = max(
            self.state.legal_actions(),
            key=lambda a: (
                self.totals[a] / max(1, self.visits[a])
                + c * self.priors[a] * root / (1 + self.visits[a])
            ),
        )
        state = self.state.child(move)
        if state.is_terminal():
            value = state.returns()[me]
        else:
            known = move in self.children
            child = self.children.setdefault(move, SlowNode(state))
            value = child.simulate(c) if known else child.value
            value *= 1 if state.current_player() == me else -1
        self.visits[move] += 1
        self.totals[move] += value
        return value


@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four", "dots_and_boxes", "mancala"])
def test_batched_search_with_subtree_reuse_equals_the_slow_one(name):
    """In the last two games a player may move twice in a row."""
    game = find_game(name)
    states = [after(game, [move]) for move in game.start().legal_actions()[:3]]
    forest, slow = Forest(game, opinionated, c_puct=1.5), list(map(SlowNode, states))
    roots = forest.plant(states)
    for _ in range(3):
        visits, means = forest.search(roots, 60)
        for node, counts, values in zip(slow, visits, means, strict=True):
            for _ in range(60):
                node.simulate(1.5)
            assert counts.tolist() == node.visits.tolist()
            np.testing.assert_allclose(
                (values * counts.clip(1))[counts > 0], node.totals[counts > 0], atol=1e-4
            )
        moves = visits.argmax(1)
        roots = forest.below(roots, moves)
        slow = [node.children[move] for node, move in zip(slow, moves, strict=True)]


@pytest.mark.parametrize(
    ("name", "moves", "best"),
    [
        ("tic_tac_toe", [0, 3, 1, 4], {2}),  # Win rather than block.
        ("tic_tac_toe", [0, 4, 1], {2}),  # Block.
        ("tic_tac_toe", [0, 4, 8], {1, 3, 5, 7}),  # A corner loses to a fork.
        ("tic_tac_toe", [0, 1, 4, 8], {3, 6}),  # Fork.
        ("connect_four", [0, 6, 0, 6, 0, 6], {0}),  # Win rather than block.
        ("connect_four", [5, 1, 5, 1, 5], {5}),  # Block.
        ("connect_four", [2, 2, 3, 3], {1, 4}),  # Three in a row, open at both ends.
    ],
)
def test_search_alone_finds_forced_wins_and_blocks(name, moves, best):
    game = find_game(name)
    forest = Forest(game, knows_nothing, c_puct=2)
    assert most_visited(*forest.search(forest.plant([after(game, moves)]), 1200))[0] in best


def test_noise_goes_to_legal_moves_only_and_old_trees_are_reused():
    game = find_game("tic_tac_toe")
    forest = Forest(game, knows_nothing, c_puct=100)
    for _ in range(20):
        roots = forest.plant([after(game, [0, 1])])
        forest.mix_into_priors(roots[0], np.eye(7)[2], share=0.25)
        visits = forest.search(roots, 56)[0][0]
    assert visits == pytest.approx([0, 0, 6, 6, 20, 6, 6, 6, 6], abs=2)
    assert not visits[:2].any()
    assert len(forest._states) < 3 * 56
