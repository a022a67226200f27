"""Runs as a comparison sees them, read from studies and from loose run folders."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ale_py.registration import rom_id_to_name

from gmac_dist.algorithms.stored import StoredPolicy
from gmac_dist.analysis.experiments.arms import label
from gmac_dist.analysis.experiments.study import STUDY_FILE, read_study
from gmac_dist.analysis.experiments.trial import Trial, error_file
from gmac_dist.config import Settings
from gmac_dist.config.consent import Consent
from gmac_dist.config.settings import Values
from gmac_dist.engine.tally import TARGET_WINDOW
from gmac_dist.envs.lookup import atari_protocol
from gmac_dist.errors import GmacError, RefusedError
from gmac_dist.run.evaluate import stored_evaluation
from gmac_dist.run.files import lasting_path
from gmac_dist.run.folder import LIMITS, RunFolder
from gmac_dist.run.logs import EPISODES_FILE, Logs, episode_column
from gmac_dist.run.stored import kind_of

log = logging.getLogger(__name__)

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
    unevaluated: str = ""  # Why a run that has finished could not be evaluated.
    title: str = ""  # The user's name for its arm.
    measure: str | None = None  # A number from `info` that takes the score's place.

    def __post_init__(self) -> None:
        """Lists an algorithm's own settings beside the others."""
        own = self.values.get("algo_settings", {})
        self.values = {name: v for name, v in self.values.items() if name != "algo_settings"} | own

    @property
    def status(self) -> str:
        if self.error or self.summary.get("stopped_by") == "error":
            return "failed"
        if self.unevaluated:
            return "unevaluated"
        complete = self.evaluation and self.summary["stopped_by"] in LIMITS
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
        return self.title or label(self.arm)

    @property
    def final(self) -> float:
        return self.evaluation["info"][self.measure] if self.measure else self.evaluation["mean"]

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The steps, seconds and rolling mean score at the end of each episode."""
        table = Logs(self.folder).table(EPISODES_FILE)
        if self.measure:
            table = table.assign(score=table.get(episode_column(self.measure), np.nan))
        episodes = table[["steps", "seconds", "score"]].astype(float).dropna()
        return episodes.assign(score=episodes["score"].rolling(TARGET_WINDOW, min_periods=1).mean())

    @property
    def lacks_episodes(self) -> bool:
        return not self.measure and len(self.curve) < self.summary["episodes"]

    def evaluate(self, episodes: int, consent: Consent) -> None:
        try:
            if self.summary.get("stopped_by") in LIMITS:
                seed = self.values["seed"]
                self.evaluation = stored_evaluation(self.folder, episodes, seed, consent)
        except GmacError as error:
            self.unevaluated = str(error)

    def first_at(self, score: float, axis: str) -> float:
        """When a full window of episodes first averaged `score`, or infinity."""
        full = self.curve.iloc[TARGET_WINDOW - 1 :]
        return float(next(iter(full[axis][full["score"] >= score]), np.inf))


def is_finished(trial: Trial) -> bool:
    run = RunFolder(Path(trial.folder))
    evaluation = run.read_evaluation(trial.episodes, trial.values["seed"])
    return run.read_summary().get("stopped_by") in LIMITS and bool(evaluation)


def load_study(folder: Path, trust: bool = False) -> list[Result]:
    study, results = read_study(folder), []
    assert study is not None
    for name, seed, entry in study.runs():
        run, error = RunFolder(folder / name), error_file(folder / name)
        result = Result(
            name, run.path, entry.values | {"seed": seed}, entry.arm, run.read_summary()
        )
        if run.has_evaluation():  # An evaluation in an older format is redone.
            result.evaluate(study.episodes, Consent(trust=trust))
        result.error = error.read_text() if error.exists() else ""
        result.values |= _placement(result.summary)
        results.append(result)
    return results


def load_any(paths: Sequence[Path], episodes: int, trust: bool = False) -> list[Result]:
    """Every run in or under `paths`. Loose runs are evaluated here, unless they have been."""
    results, loose = [], False
    folders = list(dict.fromkeys(found for path in paths for found in _search(lasting_path(path))))
    for folder in folders:
        if (folder / STUDY_FILE).exists():
            prefix = f"{folder}/" * (len(folders) > 1)
            results += [replace(r, name=prefix + r.name) for r in load_study(folder, trust)]
        elif len(folders) > 1 and kind_of(RunFolder(folder)) is not StoredPolicy:
            log.warning(f"{folder} is left out: a self-play run has only a report of its own.")
        else:
            results.append(_load_run(folder, episodes, trust))
            loose = True
    if not results:
        raise RefusedError("These are all self-play runs, and each has a report of its own.")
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
    result = Result(
        str(folder), folder, StoredPolicy.read_settings(run).model_dump() | _placement(summary)
    )
    result.summary = summary
    result.evaluate(episodes, Consent(trust=trust))
    return result


def _placement(summary: dict[str, Any]) -> Values:
    if not summary:
        return {}
    kept = {name: summary[name] for name in ("workers", "device", "learner_threads")}
    hardware = summary["hardware"].items()
    return kept | {name: part for name, part in hardware if name in ("cpu", "gpu", "precision")}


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
