"""Record games of OpenSpiel's tree search, and start AlphaGo's recipe from them."""

from pathlib import Path

import pyspiel

import gmac_dist

game = pyspiel.load_game("tic_tac_toe")
rollouts = pyspiel.RandomRolloutEvaluator(n_rollouts=1, seed=0)
bot = pyspiel.MCTSBot(game, rollouts, 2.0, 20, 100, solve=False, seed=0, verbose=False)

lines = ["# Played by OpenSpiel's tree search at 20 simulations, not by people."]
for _ in range(2000):
    state = game.new_initial_state()
    while not state.is_terminal():
        state.apply_action(bot.step(state))
    lines.append(" ".join(map(str, state.history())))
Path("games.txt").write_text("\n".join(lines))

run = gmac_dist.self_play("tic_tac_toe", recipe="alphago", records="games.txt", steps=100_000)
against_imitation = gmac_dist.evaluate(run.path, episodes=100)["opponents"]["imitation"]
print("{wins} won, {draws} drawn, {losses} lost".format(**against_imitation))
