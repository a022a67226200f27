"""Sampling for Monte Carlo returns: every copy plays one whole game on the same weights."""

import numpy as np
import torch

from gmac_dist.actor_critic.sampler import Played, Sampler
from gmac_dist.actor_critic.tape import Tape
from gmac_dist.errors import TrainingError
from gmac_dist.rl.noise import Purpose, derive
from gmac_dist.training.messages import WITH_THE_CHUNK, Ending
from gmac_dist.training.timing import Stopwatch

LONGEST_GAME = 2**15  # Steps. The longest Atari game has 27,000.


class EpisodeSampler(Sampler):
    """Plays rollout after rollout until all games have ended. What follows a game is not used."""

    _games = 0

    def _play(self, watch: Stopwatch) -> Played:
        self._restart(derive(self._keys, Purpose.GAME, 1, self._games)[:, 0], once=True)
        self._games += 1
        parts, going_on = [], np.ones(len(self._slots), bool)
        while going_on.any():
            if self._steps_taken >= LONGEST_GAME:
                raise TrainingError(
                    f"A game of {self._settings.env} has not ended after {LONGEST_GAME:,} steps, "
                    "so it has no Monte Carlo return. Give it a time limit, or use another "
                    "--algo or --critic-target."
                )
            parts.append(super()._play(watch))
            going_on &= ~parts[-1].tape.reset.any(0)
        tapes, keys, features, actions, _, _ = zip(*parts, strict=True)
        tape = Tape.joined(tapes)
        used = tape.fresh[:-1].cumsum(0) == 1
        return Played(tape, torch.cat(keys), torch.cat(features), torch.cat(actions), used, 0)

    def _keep_score(self, played: Played) -> list[Ending]:
        """All end with the chunk. In order of length, the latest scores would be a biased few."""
        scores, lengths = (played.tape.rewards * played.used).sum(0), played.used.sum(0)
        games = zip(self._slots, scores.tolist(), lengths.tolist(), strict=True)
        return [Ending(WITH_THE_CHUNK, *game) for game in games]
