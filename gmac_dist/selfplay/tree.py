"""PUCT tree search (Silver et al. 2017) in many games at once.

The nodes of all trees are rows of a few arrays. One simulation goes down every tree side by side,
and all its leaves are evaluated in one batch.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gmac_dist.heartbeat import heartbeat
from gmac_dist.selfplay.games import Boards, Game, State

Evaluator = Callable[[Sequence[State], Boards], tuple[np.ndarray, np.ndarray]]
"""Gives the priors [N, A] of unfinished states, and their values [N] for the player to move."""

NO_NODE = -1


def tree_bytes(game: Game, simulations: int) -> int:
    """About what one tree takes, without any subtree that it keeps."""
    return simulations * (20 * game.actions + 1000)


class Forest:
    def __init__(self, game: Game, evaluator: Evaluator, c_puct: float) -> None:
        self._game, self._evaluator, self._c_puct = game, evaluator, np.float32(c_puct)
        edges = (0, game.actions)
        self._priors, self._visits = np.empty(edges, np.float32), np.empty(edges, np.float32)
        self._totals = np.empty(edges, np.float32)  # For the player to move; -inf if illegal.
        self._children = np.empty(edges, np.intp)  # A move that ends the game never has one.
        self._sides, self._states = np.empty(0, np.float32), np.empty(0, object)
        self._free = np.empty(0, np.intp)

    def plant(self, states: Sequence[State]) -> np.ndarray:
        """Creates a root node for each state."""
        return self._expand([state.clone() for state in states])[0]

    def below(self, nodes: np.ndarray, moves: Sequence[int]) -> np.ndarray:
        """The subtrees that the moves lead to, which may serve as the next roots."""
        return self._children[nodes, moves]

    def mix_into_priors(self, root: int, noise: np.ndarray, share: float) -> None:
        """`noise` has one share for each legal move."""
        priors, legal = self._priors[root], np.isfinite(self._totals[root])
        priors[legal] += share * (noise - priors[legal])

    def search(self, roots: np.ndarray, simulations: int) -> tuple[np.ndarray, np.ndarray]:
        """Each move's visits and mean value [G, A]. All trees but these are forgotten."""
        self._keep_only(roots)
        for _ in range(simulations):
            heartbeat.beat()
            self._simulate(roots)
        visits = self._visits[roots]
        return visits, self._totals[roots] / np.maximum(visits, 1)

    def _simulate(self, roots: np.ndarray) -> None:
        trees, nodes, path = np.arange(len(roots)), roots, []
        parents, last_moves = np.empty((2, len(roots)), np.intp)
        while len(nodes):
            moves = self._select(nodes)
            path.append((trees, nodes, moves))
            parents[trees], last_moves[trees] = nodes, moves
            children = self._children[nodes, moves]
            deeper = children != NO_NODE
            trees, nodes = trees[deeper], children[deeper]
        values = self._evaluate_leaves(parents, last_moves)
        trees, nodes, moves = map(np.concatenate, zip(*path, strict=True))
        self._visits[nodes, moves] += 1
        self._totals[nodes, moves] += values[trees] * self._sides[nodes]

    def _select(self, nodes: np.ndarray) -> np.ndarray:
        visits, priors = self._visits.take(nodes, 0), self._priors.take(nodes, 0)
        # Before the first visit every move would score zero, so the prior breaks the tie.
        urge = self._c_puct * np.sqrt(np.maximum(visits.sum(1, keepdims=True), 1))
        means = self._totals.take(nodes, 0) / np.maximum(visits, 1)
        return (means + urge * priors / (1 + visits)).argmax(1)

    def _evaluate_leaves(self, parents: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The leaves' values for player 0, so that a player may also move twice in a row."""
        pairs = zip(self._states[parents], moves.tolist(), strict=True)
        states = [parent.child(move) for parent, move in pairs]
        over = np.array([state.is_terminal() for state in states])
        values, open_rows = np.empty(len(states), np.float32), np.flatnonzero(~over)
        values[over] = [self._game.result(states[row]) for row in np.flatnonzero(over)]
        if len(open_rows):
            nodes, values[open_rows] = self._expand([states[row] for row in open_rows.tolist()])
            self._children[parents[open_rows], moves[open_rows]] = nodes
        return values

    def _expand(self, states: Sequence[State]) -> tuple[np.ndarray, np.ndarray]:
        boards, nodes = self._game.encode(states), self._allocate(len(states))
        self._priors[nodes], values = self._evaluator(states, boards)
        self._totals[nodes] = np.where(boards.legal, 0, -np.inf)
        self._visits[nodes], self._children[nodes] = 0, NO_NODE
        self._sides[nodes], self._states[nodes] = boards.sides, np.fromiter(states, object)
        return nodes, values * boards.sides

    def _allocate(self, count: int) -> np.ndarray:
        if count > len(self._free):
            size, more = len(self._states), max(count, len(self._states) // 2)
            for name in ("_priors", "_visits", "_totals", "_children", "_sides", "_states"):
                old = getattr(self, name)
                extra = np.empty_like(old, shape=(more, *old.shape[1:]))
                setattr(self, name, np.concatenate([old, extra]))
            self._free = np.append(self._free, np.arange(size, size + more))
        nodes, self._free = self._free[:count], self._free[count:]
        return nodes

    def _keep_only(self, roots: np.ndarray) -> None:
        free, level = np.ones(len(self._states), bool), roots
        while len(level):
            free[level] = False
            children = self._children[level]
            level = children[children != NO_NODE]
        self._free, self._states[free] = np.flatnonzero(free), None


def most_visited(visits: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The better mean value breaks a tie."""
    return (visits + means / 4).argmax(-1)
