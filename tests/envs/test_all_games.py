import numpy as np
import pytest

from gmac_dist.analysis.experiments.atari57 import expand_suite
from tests.support import make_job, make_learner

GAMES = expand_suite(["atari57"])
CRITICS = ("gmac", "scalar", "iqac", "iqac-e")


@pytest.mark.all_games
@pytest.mark.parametrize("game", GAMES)
def test_every_game_trains_for_a_few_updates(game):
    critic = CRITICS[GAMES.index(game) % len(CRITICS)]
    job = make_job(game, critic=critic, envs=2, rollout=16, steps=96)
    learner = make_learner(job)
    before = learner.snapshot().section("model")
    assert learner.advance(0, 60).tally.updates == 3
    after = learner.snapshot().section("model")  # Refuses weights that are not finite.
    assert not any(np.array_equal(before[name], after[name]) for name in before if "torso" in name)
