"""A game between a person at the terminal and a trained agent."""

import re

from gmac_dist.selfplay.agent import GameAgent
from gmac_dist.selfplay.games import State

_WAYS_OUT = ("q", "quit", "exit")
_SIDE = re.compile(r"^(?:[xo](?=[\d(])|[BW] )")  # As in x(0,1), o3 and B a1.


def play_in_terminal(agent: GameAgent, side: int) -> None:
    """The person is player `side`. They may leave with quit, or by ending the input."""
    state = agent.game.start()
    while not state.is_terminal():
        if state.current_player() != side:
            move = agent.move(state)
            print(f"The agent plays {_move_names(state)[move]}.")
        elif (answer := _ask(state)) is None:
            print("You left the game.")
            return
        else:
            move = answer
        state.apply_action(move)
    result = agent.game.result_for(side, state)
    print(f"\n{_board(state)}\n")
    print("You win." if result > 0 else "The agent wins." if result < 0 else "It is a draw.")


def _ask(state: State) -> int | None:
    names = _move_names(state)
    print(f"\n{_board(state)}\n\nYour moves: {'  '.join(names.values())}")
    spellings = {_fold(state.action_to_string(move)): move for move in names}
    spellings |= {_fold(name): move for move, name in names.items()}
    exact = {name: move for move, name in names.items()}  # In chess, Bxc3 is not bxc3.
    while True:
        try:
            text = input("> ").strip()
        except EOFError:
            return None
        if (move := exact.get(text, spellings.get(_fold(text)))) is not None:
            return move
        if text.lower() in _WAYS_OUT:
            return None
        print(f"{text!r} is not one of your moves. Type one of them, or quit.")


def _board(state: State) -> str:
    """Chess prints itself as one line of code, and draws itself in its debugging text."""
    return getattr(state, "debug_string", state.__str__)().rstrip()


def _move_names(state: State) -> dict[int, str]:
    """OpenSpiel's names, less the side that moves. If they are not unique, the numbers."""
    names = {m: _SIDE.sub("", state.action_to_string(m)) for m in state.legal_actions()}
    names = {move: re.sub(r"^\((.*)\)$", r"\1", name) for move, name in names.items()}
    return names if len(set(names.values())) == len(names) else {m: str(m) for m in names}


def _fold(text: str) -> str:
    return " ".join(re.findall(r"^-|[^\W_]+", text.lower()))
