"""The Atari-57 suite and its reference scores. data/README.md gives their source."""

import csv
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from ale_py.registration import rom_id_to_name


@cache
def reference_scores() -> dict[str, tuple[float, float]]:
    """The random and the human score of each game."""
    table = files(__package__).joinpath("data/atari57_reference_scores.csv").read_text()
    rows = csv.DictReader(table.splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def expand_suite[Env](envs: Sequence[Env]) -> list[Env | str]:
    suite = [rom_id_to_name(game) for game in reference_scores()]
    named: list[Env | str] = []
    for env in envs:
        named += suite if str(env).lower() == "atari57" else [env]
    return list(dict.fromkeys(named))


def human_normalized(game: str, scores: np.ndarray) -> np.ndarray:
    random, human = reference_scores()[game]
    return (scores - random) / (human - random)
