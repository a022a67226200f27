"""Play against a self-play run's agent, in the terminal."""

from argparse import ArgumentParser

from gmac_dist.cli.flags import add_checkpoint, add_simulations


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", help="The run folder.")
    parser.add_argument("--second", action="store_true", help="Let the agent move first.")
    add_simulations(parser)
    add_checkpoint(parser)


def run(path: str, second: bool, simulations: str | None, checkpoint: str) -> None:
    from gmac_dist.agent.network import torch_threads
    from gmac_dist.driver.saved_game import StoredGame
    from gmac_dist.selfplay.terminal import play_in_terminal

    agent = StoredGame.open(path, checkpoint).agent(simulations)
    with torch_threads(1):
        play_in_terminal(agent, side=agent.game.start().current_player() ^ second)
