"""A stored run's score on whole episodes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from gmac_dist.config.consent import Consent, OwnCode
from gmac_dist.config.values import whole_number
from gmac_dist.errors import RefusedError
from gmac_dist.run.files import WriteError
from gmac_dist.run.folder import RunFolder
from gmac_dist.run.stored import Which, fetched_weights, kind_of


def evaluate(
    path: str | PathLike[str],
    *,
    episodes: int | str = 30,
    seed: int | str = 0,
    checkpoint: Which = "latest",
    video: str | PathLike[str] | None = None,
    simulations: int | str | None = None,
    device: str = "auto",
    max_episode_steps: int | str | None = None,
    env_kwargs: Mapping[str, Any] | str | None = None,
    info_keys: Sequence[str] | str | None = None,
    **code: Unpack[OwnCode],
) -> dict[str, Any]:
    """Evaluates the run at `path` on whole episodes, sampling actions from its policy.

    - `checkpoint` is `"latest"`, or `"best"` for the weights with the best training score.
    - `video` is an MP4 file in which to record one more episode.
    - `max_episode_steps` cuts longer episodes. By default it is 27,000, or the environment's own
      limit if that is higher.
    - `env`, `wrappers` and `env_kwargs` give a variant of the run's environment to play on. The
      first two replace the run's own, and `env_kwargs` are laid over the run's.
    - `info_keys` are more numbers to take from each episode's last `info`, besides the run's own.
    - If the run used your own code, pass it again as for `resume`, or pass `trust=True`.

    The result has the `mean`, `std` and `scores` of the episodes, the checkpoint's `steps`, in
    `cut` the number of episodes that were cut, and in `info` the mean of each number from `info`.

    A self-play run plays `episodes` games against each opponent, with `simulations` per move.
    `opponents` then holds the results against each, and the other keys hold those against
    OpenSpiel's search.
    """
    episodes, seed = whole_number("episodes", episodes, 1), whole_number("seed", seed, 0)
    options = {"video": video, "simulations": simulations, "max_episode_steps": max_episode_steps}
    variant = {"env_kwargs": env_kwargs, "info_keys": info_keys}
    given = {name: value for name, value in (options | variant).items() if value is not None}
    with fetched_weights(path, checkpoint) as folder:
        run = kind_of(folder).read(folder, Consent.from_arguments(**code), checkpoint)
    return run.evaluate(episodes, seed, device, **given) | {"steps": run.steps}


def stored_evaluation(path: Path, episodes: int, seed: int, consent: Consent) -> dict[str, Any]:
    """Evaluates a stopped run once, and keeps the result in its folder if that is writable.

    `seed` is the run's own. On the same episodes, the errors of all runs would be correlated.
    """
    folder = RunFolder(path)
    if not (evaluation := folder.read_evaluation(episodes, seed)):
        run = kind_of(folder).open(path, consent)
        evaluation = run.evaluate(episodes, seed, "cpu") | {"steps": run.steps}
        with suppress(RefusedError, WriteError), folder.locked():
            folder.write_evaluation(evaluation)
    return evaluation
