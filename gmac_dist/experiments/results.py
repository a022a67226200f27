"""Runs as a comparison sees them, read from studies and from loose run folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ale_py.registration import rom_id_to_name

from gmac_dist.config import Settings
from gmac_dist.config.consent import Consent
from gmac_dist.config.presets import Values
from gmac_dist.driver.evaluate import stored_evaluation
from gmac_dist.driver.saved import stored_settings
from gmac_dist.envs.lookup import atari_protocol
from gmac_dist.errors import GmacError, RefusedError
from gmac_dist.experiments.arms import label
from gmac_dist.experiments.study import STUDY_FILE, read_study
from gmac_dist.experiments.trial import error_file
from gmac_dist.runs.folder import RunFolder
from gmac_dist.runs.logs import EPISODES_FILE
from gmac_dist.training.tally import TARGET_WINDOW

_LIMITS = ("steps", "seconds", "target_score", "callback")
_FAULTS = ("workers_lost", "learner_restarts", "slot_moves", "resumes")


@dataclass
class Result:
    name: str
    folder: Path
    values: Values  # Its settings, and what it got of the machine.
    arm: Values = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def status(self) -> str:
        if self.error or self.summary.get("stopped_by") == "error":
            return "failed"
        complete = self.evaluation and self.summary["stopped_by"] in _LIMITS
        return "finished" if complete else "unfinished"

    @property
    def disturbances(self) -> str:
        counts = ((name.replace("_", " "), self.summary.get(name)) for name in _FAULTS)
        return ", ".join(f"{name}: {count}" for name, count in counts if count)

    @cached_property
    def protocol(self) -> tuple[str, float] | None:
        """Reference scores do not hold for a game that has been changed."""
        changed = self.values.get("wrappers") or self.values.get("env_kwargs")
        return None if changed else atari_protocol(self.values["env"])

    @cached_property
    def env(self) -> str:
        """One name for all spellings of a game, and different names for different protocols."""
        if self.protocol is None:
            return self.values["env"]
        game, sticky = self.protocol
        return rom_id_to_name(game) + f" (sticky {sticky:g})" * bool(sticky)

    @cached_property
    def label(self) -> str:
        return label(self.arm)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Steps, seconds, and the mean score of the latest episodes, at the end of each."""
        episodes = pd.read_csv(
            self.folder / EPISODES_FILE, usecols=["steps", "seconds", "score"], dtype=float
        )
        return episodes.assign(score=episodes["score"].rolling(TARGET_WINDOW, min_periods=1).mean())

    def first_at(self, score: float, axis: str) -> float:
        """When a full window of episodes first averaged `score`, or infinity."""
        full = self.curve.iloc[TARGET_WINDOW - 1 :]
        return float(next(iter(full[axis][full["score"] >= score]), np.inf))


def is_finished(folder: Path, episodes: int) -> bool:
    run = RunFolder(folder)
    return run.read_summary().get("stopped_by") in _LIMITS and bool(run.read_evaluation(episodes))


def load_study(folder: Path) -> list[Result]:
    study, results = read_study(folder), []
    assert study is not None
    for name, seed, entry in study.runs():
        run, error = RunFolder(folder / name), error_file(folder / name)
        result = Result(
            name, run.path, entry.values | {"seed": seed}, entry.arm, run.read_summary()
        )
        result.evaluation = run.read_evaluation(study.episodes)
        result.error = error.read_text() if error.exists() else ""
        result.values |= _placement(result.summary)
        results.append(result)
    return results


def load_any(paths: Sequence[Path], episodes: int, trust: bool = False) -> list[Result]:
    """Every run in or under `paths`. Loose runs are evaluated here, unless they have been."""
    results, loose = [], False
    folders = list(dict.fromkeys(found for path in paths for found in _search(path)))
    for folder in folders:
        if (folder / STUDY_FILE).exists():
            prefix = f"{folder}/" * (len(folders) > 1)
            results += [replace(r, name=prefix + r.name) for r in load_study(folder)]
        else:
            results.append(_load_run(folder, episodes, trust))
            loose = True
    results = list({result.folder.resolve(): result for result in results}.values())
    if loose or len(folders) > 1:
        varied = _telling_settings(results)
        results = [replace(r, arm={name: r.values.get(name) for name in varied}) for r in results]
    return results


def _search(path: Path) -> Iterator[Path]:
    def walk(folder: Path) -> Iterator[Path]:
        if (folder / STUDY_FILE).exists() or (folder / "checkpoints").is_dir():
            yield folder
            return
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.is_symlink() and not inner.name.startswith("."):
                yield from walk(inner)

    if not path.is_dir() or not (found := list(walk(path))):
        raise RefusedError(f"There is no run or study in {path}.")
    yield from found


def _load_run(folder: Path, episodes: int, trust: bool) -> Result:
    run = RunFolder(folder)
    summary = run.read_summary()
    result = Result(str(folder), folder, stored_settings(run).model_dump() | _placement(summary))
    result.summary = summary
    try:
        if summary.get("stopped_by") in _LIMITS:
            result.evaluation = stored_evaluation(folder, episodes, Consent(trust=trust))
    except GmacError as error:
        result.error = f"It could not be evaluated. {error}"
    return result


def _placement(summary: dict[str, Any]) -> Values:
    if not summary:
        return {}
    kept = {name: summary[name] for name in ("workers", "device", "learner_threads")}
    return kept | {
        name: part for name, part in summary["hardware"].items() if name in ("cpu", "gpu")
    }


def _telling_settings(results: Sequence[Result]) -> list[str]:
    """The first few settings that tell apart all runs of one environment, seeds aside."""
    first = [name for name in Settings.model_fields if name not in ("env", "seed", "preset")]
    known = [r for r in results if r.summary] or results
    names = [*(n for r in known for n in r.arm), "algo", "preset", *first, *known[0].values]

    def groups(keys: Sequence[str]) -> int:
        return len({(r.env, *(str(r.values.get(key)) for key in keys)) for r in known})

    varied: list[str] = []
    for name in names:
        if name not in ("env", "seed") and groups([*varied, name]) > groups(varied):
            varied.append(name)
    return varied
